"""Moves the layers of a BERT-like model from transformers to the C++ kernels.

The kernels skip padding, so inputs of any lengths share a batch at no cost. That matters when each
request brings one text. The model's embeddings and its head stay as transformers made them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from deployments.kernels.cpu.bert import BertLayer, CpuBert, sizes_fit
from deployments.kernels.cpu.library import CpuKernels

# These families differ only in their embeddings and heads.
MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
_ATTENTION = "rayloom_kernels"


class KernelLayers(nn.Module):
    """Stands in for the module that holds a model's layers, which transformers calls `encoder`."""

    def __init__(self, bert: CpuBert) -> None:
        super().__init__()
        self._bert = bert

    def forward(
        self, states: Tensor, attention_mask: Tensor | None = None, **unused: Any
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        """The mask is [input, token], and is true for the tokens before the padding."""
        if attention_mask is None:
            lengths = [states.shape[1]] * len(states)
        else:
            lengths = attention_mask.sum(dim=1).tolist()
        final: Any = states.contiguous()
        # The encoder engine sets torch's thread count to this thread's share of the cores.
        self._bert.run(final, lengths, threads=torch.get_num_threads())
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=final)


def has_bert_layers(config: Any) -> bool:
    """Whether the kernels can run the layers of a model with this config."""
    if config.model_type not in MODEL_TYPES or config.is_decoder or config.hidden_act != "gelu":
        return False
    return sizes_fit(config.hidden_size, config.intermediate_size, config.num_attention_heads)


def use_kernels(model: Any, kernels: CpuKernels, most_threads: int) -> None:
    """Replaces the layers of a model for which `has_bert_layers` holds."""
    # With any other attention, transformers would build a mask for every pair of tokens.
    AttentionInterface.register(_ATTENTION, sdpa_attention_forward)
    AttentionMaskInterface.register(_ATTENTION, _unchanged_mask)
    model.set_attn_implementation(_ATTENTION)
    layers = [_weights_of(layer) for layer in model.base_model.encoder.layer]
    bert = CpuBert(layers, model.config.num_attention_heads, kernels, most_threads)
    model.base_model.encoder = KernelLayers(bert)


def _unchanged_mask(attention_mask: Tensor | None = None, **unused: Any) -> Tensor | None:
    return attention_mask


def _weights_of(layer: Any) -> BertLayer:
    return BertLayer(
        query=layer.attention.self.query,
        key=layer.attention.self.key,
        value=layer.attention.self.value,
        attention_output=layer.attention.output.dense,
        attention_norm=layer.attention.output.LayerNorm,
        up=layer.intermediate.dense,
        down=layer.output.dense,
        output_norm=layer.output.LayerNorm,
    )
