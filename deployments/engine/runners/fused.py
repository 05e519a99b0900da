"""The fused runners, which run a Llama-family model's step as one C++ call or one CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import sliding_window
from deployments.kernels import reference
from deployments.kernels.cpu.decoder import CpuDecoder, why_unsupported
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.types import Batch, Draw
from deployments.kernels.weights import DecoderWeights, LayerWeights, Projection

_FAMILY = {"llama", "mistral", "qwen2", "qwen3", "smollm3"}
# Their frequencies are constant within `longest_context`.
_ROPE_TYPES = {"default", "linear", "llama3", "yarn", "dynamic", "longrope"}


class FusedRunner(CpuDecoder):
    name = "fused"

    def __init__(self, weights: DecoderWeights, kernels: CpuKernels, int8: bool = False) -> None:
        if reason := why_unsupported(weights):
            raise UnsupportedModelError(reason)
        super().__init__(weights, kernels, int8)
        self.kernels, self.device = kernels.instruction_set + " int8" * int8, torch.device("cpu")
        self.fallbacks: list[str] = []

    def warm_up(self, max_sequences: int) -> None:
        """The kernels need none."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        return lambda: self.forward(batch)

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        return self.library.draw_tokens(logits, draws)


class FusedCudaRunner(CudaDecoder):
    name = "fused"

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        return reference.draw_tokens(logits, draws)


def read_weights(model: Any) -> DecoderWeights:
    config = model.config
    if config.model_type not in _FAMILY:
        raise UnsupportedModelError(f"{config.model_type} is not of the Llama family")
    if config.hidden_act != "silu":
        raise UnsupportedModelError(f"its activation is {config.hidden_act}")
    if getattr(config, "quantization_config", None):
        raise UnsupportedModelError("its weights are quantized")
    body = model.model
    rotary, attention = body.rotary_emb, body.layers[0].self_attn
    if rotary.rope_type not in _ROPE_TYPES or 2 * len(rotary.inv_freq) != attention.head_dim:
        raise UnsupportedModelError(
            f"its rotary embedding ({rotary.rope_type}) is partial or of an unknown type"
        )
    return DecoderWeights(
        embedding=body.embed_tokens.weight,
        head=model.lm_head.weight,
        final_norm=body.norm.weight,
        layers=[
            _read_layer(layer, sliding_window(config, index))
            for index, layer in enumerate(body.layers)
        ],
        head_dim=attention.head_dim,
        norm_epsilon=config.rms_norm_eps,
        attention_scale=attention.scaling,
        rotary_frequencies=rotary.inv_freq,
        rotary_scale=rotary.attention_scaling,
    )


def _read_layer(layer: Any, window: int | None) -> LayerWeights:
    def projection(linear: Any) -> Projection:
        return Projection(linear.weight, linear.bias)

    attention, mlp = layer.self_attn, layer.mlp
    return LayerWeights(
        query=projection(attention.q_proj),
        key=projection(attention.k_proj),
        value=projection(attention.v_proj),
        output=projection(attention.o_proj),
        gate=projection(mlp.gate_proj),
        up=projection(mlp.up_proj),
        down=projection(mlp.down_proj),
        attention_norm=layer.input_layernorm.weight,
        mlp_norm=layer.post_attention_layernorm.weight,
        query_norm=attention.q_norm.weight if hasattr(attention, "q_norm") else None,
        key_norm=attention.k_norm.weight if hasattr(attention, "k_norm") else None,
        window=getattr(attention, "sliding_window", window),
        rotary=bool(getattr(attention, "use_rope", True)),
    )
