"""The packed runner: transformers' forward over sequences laid end to end, with paged attention."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import sliding_window
from deployments.kernels import reference
from deployments.kernels.cuda.batch import DeviceBatch, PackedIndices
from deployments.kernels.cuda.ops import Ops, Trials, checked_ops
from deployments.kernels.reference import AttentionOptions
from deployments.kernels.types import BLOCK_TOKENS, Batch, Draw, DrawTokens

# transformers gives names that contain "flash", "sdpa" or "/" meanings of their own.
_ATTENTION_NAME = "rayloom"

_LayerCache = tuple[torch.Tensor, torch.Tensor]


@dataclass
class _Step:
    """Reaches the attention function as a keyword of the forward call."""

    batch: DeviceBatch
    ops: Ops
    caches: Iterator[_LayerCache] | None
    """In the order of the attention calls. None while finding out their shapes."""
    discovered: list[_LayerCache] = field(default_factory=list)
    kinds: dict[Any, tuple[tuple[int, int, int, int], AttentionOptions]] = field(
        default_factory=dict
    )
    """One example of each kind of attention call, noted while finding out the shapes."""

    def next_cache(self, key: torch.Tensor, value: torch.Tensor) -> _LayerCache:
        if self.caches is not None:
            return next(self.caches)
        self.discovered.append((_like(key, BLOCK_TOKENS), _like(value, BLOCK_TOKENS)))
        return self.discovered[-1]


def _like(states: torch.Tensor, slots: int) -> torch.Tensor:
    return states.new_empty(slots, *states.shape[1:])


def _paged_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    step: _Step | None = options.get("rayloom_step")
    if step is None or attention_mask is not None or not getattr(module, "is_causal", True):
        raise UnsupportedModelError(
            "its attention is not plain causal attention over transformers' interface"
        )
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    keys, values = step.next_cache(key, value)
    keys[step.batch.slots], values[step.batch.slots] = key, value
    if "sliding_window" in options:
        window = options["sliding_window"]
    else:  # some models leave the window to their mask
        window = sliding_window(getattr(module, "config", None), getattr(module, "layer_idx", 0))
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    settings = AttentionOptions(scale, window, options.get("softcap"), options.get("s_aux"))
    if step.caches is None:
        shape = query.shape[1], key.shape[1], key.shape[2], value.shape[2]
        step.kinds[shape, window, settings.softcap, settings.sinks is None] = shape, settings
    return step.ops.attend(step.batch, query, keys, values, settings)[None], None


AttentionInterface.register(_ATTENTION_NAME, _paged_attention)


class PackedRunner:
    name = "packed"

    def __init__(
        self, model: Any, draw_tokens: DrawTokens = reference.draw_tokens, use_triton: bool = False
    ) -> None:
        if not model.is_backend_compatible():
            raise UnsupportedModelError("it does not use transformers' attention interface")
        model.set_attn_implementation(_ATTENTION_NAME)
        self._model = model
        self._draw_tokens = draw_tokens
        self.device: torch.device = model.device
        probe = Batch()
        probe.add([0], 0, [0], range(1))
        step = _Step(PackedIndices(probe).to(self.device), Ops(), None)
        self.vocab_size = self._run(step).shape[1]
        self._caches = step.discovered
        if not self._caches:
            raise UnsupportedModelError("it has no attention layers")
        self.block_bytes = sum(keys.nbytes + values.nbytes for keys, values in self._caches)
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        self._ops = Ops()
        if use_triton:
            dtype = self._caches[0][0].dtype
            trials = Trials(dtype, self.device)
            cases = [
                trial
                for shape, options in step.kinds.values()
                for trial in trials.attention(*shape, options)
            ]
            self._ops = checked_ops({"attend": cases}, dtype)
        self.kernels, self.fallbacks = self._ops.name, self._ops.fallbacks

    def allocate_cache(self, blocks: int) -> None:
        for slots in (0, blocks * BLOCK_TOKENS):  # let go of the old before taking the new
            self._caches = [
                (_like(keys, slots), _like(values, slots)) for keys, values in self._caches
            ]

    def warm_up(self, max_sequences: int) -> None:
        """transformers' forward cannot be captured in general, so there are no graphs."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        indices = PackedIndices(batch)
        return lambda: self._run(_Step(indices.to(self.device), self._ops, iter(self._caches)))

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        return self._draw_tokens(logits, draws)

    @torch.inference_mode()
    def _run(self, step: _Step) -> torch.Tensor:
        logits: torch.Tensor = self._model(
            input_ids=step.batch.tokens[None].long(),
            position_ids=step.batch.positions[None].long(),
            use_cache=False,
            logits_to_keep=step.batch.logit_rows.long(),
            rayloom_step=step,
        ).logits
        return logits[0].float()
