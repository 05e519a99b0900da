"""The packed runner: transformers' own forward over all sequences laid end to end, with our paged attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import sliding_window
from deployments.kernels import reference
from deployments.kernels.reference import AttentionOptions, PagedAttention
from deployments.kernels.types import BLOCK_TOKENS, Batch, Draw, DrawTokens

# transformers gives names that contain "flash", "sdpa" or "/" meanings of their own.
_ATTENTION_NAME = "rayloom"

_LayerCache = tuple[torch.Tensor, torch.Tensor]


@dataclass
class _Step:
    """Reaches the attention function as a keyword of the forward call."""

    attention: PagedAttention
    caches: Iterator[_LayerCache] | None
    """In the order of the attention calls. None while finding out their shapes."""
    discovered: list[_LayerCache]

    def next_cache(self, key: torch.Tensor, value: torch.Tensor) -> _LayerCache:
        if self.caches is not None:
            return next(self.caches)
        self.discovered.append((_like(key, BLOCK_TOKENS), _like(value, BLOCK_TOKENS)))
        return self.discovered[-1]


def _like(states: torch.Tensor, slots: int) -> torch.Tensor:
    return states.new_empty(slots, *states.shape[1:])


def _paged_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    step: _Step | None = options.get("rayloom_step")
    if step is None or attention_mask is not None or not getattr(module, "is_causal", True):
        raise UnsupportedModelError("its attention is not plain causal attention over transformers' interface")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    keys, values = step.next_cache(key, value)
    step.attention.write(keys, key)
    step.attention.write(values, value)
    if "sliding_window" in options:
        window = options["sliding_window"]
    else:  # some models leave the window to their mask
        window = sliding_window(getattr(module, "config", None), getattr(module, "layer_idx", 0))
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    settings = AttentionOptions(scale, window, options.get("softcap"), options.get("s_aux"))
    return step.attention.attend(query, keys, values, settings)[None], None


AttentionInterface.register(_ATTENTION_NAME, _paged_attention)


class PackedRunner:
    name = "packed"
    kernels = "reference"

    def __init__(self, model: Any, draw_tokens: DrawTokens = reference.draw_tokens) -> None:
        if not model.is_backend_compatible():
            raise UnsupportedModelError("it does not use transformers' attention interface")
        model.set_attn_implementation(_ATTENTION_NAME)
        self._model = model
        self._draw_tokens = draw_tokens
        self._caches: list[_LayerCache] = []
        probe = Batch()
        probe.add([0], 0, [0], range(1))
        self.vocab_size = self._run(probe, None).shape[1]
        if not self._caches:
            raise UnsupportedModelError("it has no attention layers")
        self.block_bytes = sum(keys.nbytes + values.nbytes for keys, values in self._caches)
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())

    def allocate_cache(self, blocks: int) -> None:
        slots = blocks * BLOCK_TOKENS
        self._caches = [(_like(keys, slots), _like(values, slots)) for keys, values in self._caches]

    def forward(self, batch: Batch) -> torch.Tensor:
        return self._run(batch, iter(self._caches))

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> list[int]:
        return self._draw_tokens(logits, draws)

    @torch.inference_mode()
    def _run(self, batch: Batch, caches: Iterator[_LayerCache] | None) -> torch.Tensor:
        device = self._model.device
        logits: torch.Tensor = self._model(
            input_ids=torch.tensor([batch.tokens], device=device),
            position_ids=torch.tensor([batch.positions], device=device),
            use_cache=False,
            logits_to_keep=torch.tensor(batch.logit_rows, dtype=torch.long, device=device),
            rayloom_step=_Step(PagedAttention(batch, device), caches, self._caches),
        ).logits
        return logits[0].float()
