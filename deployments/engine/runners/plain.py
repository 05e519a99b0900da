"""The plain runner: a separate forward for each sequence, with transformers' own cache.

It serves the models that the fused and packed runners, which use the paged KV cache, cannot.
"""

import inspect
import logging
from collections import abc
from dataclasses import dataclass
from typing import Any

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.output import describe_error
from deployments.engine.runners.base import Abilities, Runner
from deployments.engine.runners.configs import CACHE_NAMES, cache_argument
from deployments.engine.runners.plain_images import (
    ImagePrefill,
    bidirectional_image_around,
    can_divide_image_prompts,
)
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import Batch, OwnState
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, CacheSizes
from deployments.kernels.draws import SampleTokens

logger = logging.getLogger(__name__)


@dataclass
class _SequenceCache:
    """All that the plain runner remembers about a sequence between two forwards."""

    model_cache: Any = None
    length: int = 0
    rope_deltas: Any = None
    """With multimodal RoPE, how far the positions after the images are from the tokens' indices."""
    image_prefill: ImagePrefill | None = None


class PlainRunner(Runner):
    """This runner uses no blocks or slots. They are still counted, which bounds its memory."""

    name = "plain"
    kernels = "transformers"

    def __init__(
        self, model: Any, sample_tokens: SampleTokens, chunks: bool, positions: bool
    ) -> None:
        """Without `chunks`, the model can add only one token at a time to a cache.

        With `positions` it is told where its tokens stand, which most work out from the cache.
        """
        self._positions = positions
        self._chunks = chunks
        self._model = model
        self.sample_tokens = sample_tokens
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_name = cache_argument(model)
        self._divides_images = chunks and can_divide_image_prompts(model)
        # Models with multimodal RoPE keep a sequence's offset on themselves.
        holders = (module for module in model.modules() if hasattr(module, "rope_deltas"))
        self._offset_holder = next(holders, None)

        self.device = model.device
        self.fallbacks = []
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        self.abilities = Abilities(
            asynchronous=self.device.type == "cuda",
            shares_prefixes=False,
            takes_back_tokens=False,
            resumes_in_chunks=chunks,
            indivisible_around=self._indivisible_around,
        )
        self.vocab_size, one_block_bytes = self._measure(BLOCK_TOKENS)
        _, two_blocks_bytes = self._measure(2 * BLOCK_TOKENS)
        block_bytes = max(0, two_blocks_bytes - one_block_bytes)
        self.cache_needs = CacheNeeds(
            block_bytes, state_bytes=max(0, one_block_bytes - block_bytes)
        )

    def allocate_cache(self, sizes: CacheSizes) -> None:
        """Each sequence brings its own."""

    def warm_up(self, max_sequences: int) -> None:
        """There is nothing to capture."""

    def prepare(self, batch: Batch) -> abc.Callable[[], torch.Tensor]:
        """A chunk that fails is noted in `batch.errors` and gets logits of zero. The rest go on."""
        return lambda: self._run(batch)

    def use_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def _measure(self, tokens: int) -> tuple[int, int]:
        """The number of logits, and the bytes of the cache, after a prompt of this length."""
        state = OwnState()
        logits = self._advance(state, [0] * tokens, start=0, keep=1)
        weights = {id(parameter) for parameter in self._model.parameters()}
        return logits.shape[1], _bytes_in(state.cache, seen=weights)

    def _indivisible_around(self, sequence: Sequence, cut: int) -> range:
        media_tokens = sequence.own_state.media_tokens
        if not 0 < cut < media_tokens:
            return range(0)
        if not self._divides_images:
            return range(media_tokens)
        return bidirectional_image_around(self._model.config, sequence.tokens, media_tokens, cut)

    def _run(self, batch: Batch) -> torch.Tensor:
        logits = [torch.empty(0, self.vocab_size, device=self.device)]
        for index, placement in enumerate(batch.placements):
            state = placement.own_state
            assert state is not None
            first, end = batch.row_starts[index : index + 2]
            # The wanted rows are counted back from the chunk's end, so they are negative.
            wanted = [row - end for row in batch.logit_rows if first <= row < end]
            keep = -min(wanted, default=-1)
            tokens = batch.tokens[first:end]
            try:
                logits.append(self._advance(state, tokens, batch.positions[first], keep)[wanted])
            except Exception as error:
                logger.debug("A sequence's forward failed", exc_info=True)
                batch.errors[index] = describe_error(error)
                logits.append(torch.zeros(len(wanted), self.vocab_size, device=self.device))
        return torch.cat(logits)

    @torch.inference_mode()
    def _advance(self, state: OwnState, tokens: list[int], start: int, keep: int) -> torch.Tensor:
        """Adds a chunk to the sequence's cache. Returns the logits of its last `keep` tokens."""
        if start == 0:
            state.cache = _SequenceCache()
        cache: _SequenceCache = state.cache
        end = start + len(tokens)
        logits = []
        while cache.length < end:
            if self._offset_holder is not None:
                self._offset_holder.rope_deltas = cache.rope_deltas
            piece_end = self._piece_end(state, end)
            inputs = self._inputs_for(state, tokens[cache.length - start : piece_end - start])
            logits.append(self._forward(cache, inputs, piece_end - cache.length, keep))
        return torch.cat(logits)[-keep:]

    def _piece_end(self, state: OwnState, chunk_end: int) -> int:
        """How far into a chunk the sequence's next forward may reach."""
        start: int = state.cache.length
        if start < state.media_tokens:
            return min(chunk_end, state.media_tokens)
        if start == 0 or self._chunks:
            return chunk_end
        return start + 1

    def _inputs_for(self, state: OwnState, tokens: list[int]) -> dict[str, Any]:
        """The keyword arguments of the forward that adds `tokens` to the sequence's cache."""
        cache: _SequenceCache = state.cache
        start = cache.length
        end = start + len(tokens)
        inputs = {"use_cache": True, self._cache_name: cache.model_cache}
        if start == 0 and state.media:
            media = {name: self._placed(value) for name, value in state.media().items()}
            if self._divides_images:
                prompt = state.tokens[: state.media_tokens]
                cache.image_prefill = ImagePrefill(self._model, prompt, media)
            else:
                inputs |= media
        if cache.image_prefill:
            inputs = cache.image_prefill.inputs_for(start, end, inputs)
            if end == state.media_tokens:
                # The pixels and features are large, and decoding needs neither.
                cache.image_prefill = None
            return inputs
        inputs["input_ids"] = torch.tensor([tokens], device=self.device)
        if self._positions:
            inputs["position_ids"] = torch.arange(start, end, device=self.device)[None]
        return inputs

    def _forward(
        self, cache: _SequenceCache, inputs: dict[str, Any], length: int, keep: int
    ) -> torch.Tensor:
        """Runs the model on `length` tokens. Returns the logits of at most the last `keep`."""
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = min(keep, length)
        output = self._model(**inputs)
        cache.model_cache = next((output[name] for name in CACHE_NAMES if name in output), None)
        if cache.model_cache is None:
            raise UnsupportedModelError("its forward returns no cache")
        cache.rope_deltas = getattr(self._offset_holder, "rope_deltas", None)
        cache.length += length
        logits: torch.Tensor = output.logits[0]
        return logits[-keep:].float()

    def _placed(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self._model.dtype if value.is_floating_point() else None)


def _bytes_in(value: Any, seen: set[int]) -> int:
    """The size of all the tensors that can be reached from a value, leaving out those `seen`."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, dict):
        parts = list(value.values())
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    return sum(_bytes_in(part, seen) for part in parts)
