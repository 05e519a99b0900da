"""The packed runner: transformers' forward over sequences laid end to end, with paged attention."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.base import Abilities, Runner
from deployments.engine.runners.configs import sliding_window
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, CacheSizes
from deployments.kernels.cuda.attention_check import AttentionKind, checked_attention
from deployments.kernels.device_batch import DeviceBatch, PackedIndices
from deployments.kernels.device_tables import DeviceTables
from deployments.kernels.draws import SampleTokens
from deployments.kernels.reference import sampling
from deployments.kernels.reference.attention import AttentionOptions, paged_attention

# transformers gives names that contain "flash", "sdpa" or "/" meanings of their own.
_ATTENTION_NAME = "rayloom"

_LayerCache = tuple[torch.Tensor, torch.Tensor]


@dataclass
class _Step:
    """Reaches the attention function as a keyword of the forward call."""

    batch: DeviceBatch
    attend: Callable[..., torch.Tensor]
    caches: Iterator[_LayerCache] | None
    """In the order of the attention calls. None while their shapes are being found out."""
    discovered: list[_LayerCache] = field(default_factory=list)
    kinds: list[AttentionKind] = field(default_factory=list)
    """Each attention call's shape and options, noted while the shapes are being found out."""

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
    slots = step.batch.block_tables(windowed=False).token_slots
    keys[slots] = key
    values[slots] = value
    if "sliding_window" in options:
        window = options["sliding_window"]
    else:  # Some models leave the window to their mask.
        window = sliding_window(getattr(module, "config", None), getattr(module, "layer_idx", 0))
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    settings = AttentionOptions(scale, window, options.get("softcap"), options.get("s_aux"))
    if step.caches is None:
        _, kv_heads, key_dim = key.shape
        kind = AttentionKind(query.shape[1], kv_heads, key_dim, value.shape[2], settings)
        step.kinds.append(kind)
    return step.attend(step.batch, query, keys, values, settings)[None], None


AttentionInterface.register(_ATTENTION_NAME, _paged_attention)


class PackedRunner(Runner):
    """Every layer keeps the whole context here, even if it slides."""

    name = "packed"

    def __init__(
        self,
        model: Any,
        sample_tokens: SampleTokens = sampling.sample_tokens,
        use_triton: bool = False,
    ) -> None:
        if not model.is_backend_compatible():
            raise UnsupportedModelError("it does not use transformers' attention interface")
        model.set_attn_implementation(_ATTENTION_NAME)
        self._model = model
        self.sample_tokens = sample_tokens
        self.device = model.device
        self._tables = DeviceTables(self.device)
        self.abilities = Abilities(asynchronous=self.device.type == "cuda")
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())

        # One token through the model shows which caches it needs.
        probe = Batch()
        probe.add([0], 0, Placement([0]), range(1))
        indices = PackedIndices(probe, CacheNeeds(block_bytes=1))
        step = _Step(indices.to(self.device), paged_attention, caches=None)
        self.vocab_size = self._run(step).shape[1]
        self._caches = step.discovered
        if not self._caches:
            raise UnsupportedModelError("it has no attention layers")
        block_bytes = sum(keys.nbytes + values.nbytes for keys, values in self._caches)
        self.cache_needs = CacheNeeds(block_bytes)

        self._attend: Callable[..., torch.Tensor] = paged_attention
        self.fallbacks = []
        if use_triton:
            dtype = self._caches[0][0].dtype
            self._attend, self.fallbacks = checked_attention(step.kinds, self.device, dtype)
        self.kernels = "reference" if self._attend is paged_attention else "triton"

    def allocate_cache(self, sizes: CacheSizes) -> None:
        # The old cache goes first, so that the two are never held together.
        for slots in (0, sizes.blocks * BLOCK_TOKENS):
            self._caches = [
                (_like(keys, slots), _like(values, slots)) for keys, values in self._caches
            ]

    def warm_up(self, max_sequences: int) -> None:
        """transformers' forward cannot be captured in general, so there are no graphs."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        indices = PackedIndices(batch, self.cache_needs, self._tables)
        return lambda: self._run(_Step(indices.to(self.device), self._attend, iter(self._caches)))

    def use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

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
