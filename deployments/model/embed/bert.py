"""Moves the layers of a BERT-like model from transformers to the C++ kernels.

The kernels skip padding, so inputs of any lengths share a batch at no cost. That matters when each
request brings one text. The model's embeddings and its head stay as transformers made them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from deployments.kernels.cpu.bert import BertLayer, CpuBert, sizes_fit
from deployments.kernels.cpu.library import CpuKernels

# These families differ only in their embeddings and heads.
MODEL_TYPES = ("bert", "roberta", "xlm-roberta")


class KernelLayers(nn.Module):
    """Stands in for the module that holds a model's layers, which transformers calls `encoder`."""

    def __init__(self, bert: CpuBert) -> None:
        super().__init__()
        self._bert = bert

    def forward(
        self, states: Tensor, attention_mask: Tensor | None = None, **unused: Any
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        """The mask is [input, 1, query, key], and absent if the batch has no padding."""
        if attention_mask is None:
            is_real = torch.ones(states.shape[:2], dtype=torch.bool)
        else:
            is_real = attention_mask[:, 0, 0]
        rows = states[is_real]
        # The encoder engine sets torch's thread count to this thread's share of the cores.
        self._bert.run(rows, is_real.sum(dim=1).tolist(), threads=torch.get_num_threads())
        final: Any = torch.zeros_like(states)
        final[is_real] = rows
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=final)


def has_bert_layers(config: Any) -> bool:
    """Whether the kernels can run the layers of a model with this config."""
    if config.model_type not in MODEL_TYPES or config.is_decoder or config.hidden_act != "gelu":
        return False
    return sizes_fit(config.hidden_size, config.intermediate_size, config.num_attention_heads)


def use_kernels(model: Any, kernels: CpuKernels, most_threads: int) -> None:
    """Replaces the layers of a model for which `has_bert_layers` holds."""
    # This makes the mask boolean, whatever the checkpoint's config asks for.
    model.set_attn_implementation("sdpa")
    layers = [_weights_of(layer) for layer in model.base_model.encoder.layer]
    bert = CpuBert(layers, model.config.num_attention_heads, kernels, most_threads)
    model.base_model.encoder = KernelLayers(bert)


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
