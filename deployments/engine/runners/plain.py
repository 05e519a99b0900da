"""The plain runner: a separate forward for each sequence, with transformers' own cache.

It serves the models that the fused and packed runners, which use the paged KV cache, cannot.
"""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import CACHE_NAMES, cache_argument
from deployments.engine.runners.images import (
    ImagePrefill,
    bidirectional_image_around,
    can_divide_image_prompts,
)
from deployments.kernels.types import BLOCK_TOKENS, Batch, Draw, DrawTokens, OwnState

OnChunkError = Callable[[int, Exception], None]
"""Is given the index in the batch of a chunk whose forward raised, and the exception."""


@dataclass
class _SequenceCache:
    """All that the plain runner remembers about a sequence between two forwards."""

    model_cache: Any = None
    length: int = 0
    rope_deltas: Any = None
    """With multimodal RoPE, how far the positions after the images are from the tokens' indices."""
    image_prefill: ImagePrefill | None = None


class PlainRunner:
    """This runner holds no KV cache blocks. The pool still counts them, which bounds its memory."""

    name = "plain"
    kernels = "transformers"

    def __init__(self, model: Any, draw_tokens: DrawTokens, chunks: bool, positions: bool) -> None:
        """Without `chunks`, the model can add only one token at a time to a cache.

        With `positions` it is told where its tokens stand, which most work out from the cache.
        """
        self._positions = positions
        self.chunks = chunks
        self.device: torch.device = model.device
        self.fallbacks: list[str] = []
        self.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        self._model, self._draw_tokens = model, draw_tokens
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_name = cache_argument(model)
        self._divides_images = chunks and can_divide_image_prompts(model)
        # Models with multimodal RoPE keep a sequence's offset on themselves.
        self._offset_holder = next(
            (module for module in model.modules() if hasattr(module, "rope_deltas")), None
        )
        sizes = []
        for blocks in (1, 2):
            self.vocab_size = self._advance(
                state := OwnState(), [0] * blocks * BLOCK_TOKENS, 0, 1
            ).shape[1]
            sizes.append(
                _bytes_in(state.cache, {id(parameter) for parameter in model.parameters()})
            )
        self.block_bytes = max(1, sizes[1] - sizes[0])
        self.sequence_bytes = max(0, sizes[0] - self.block_bytes)
        """What a sequence holds however short it is, such as recurrent state."""

    def divide(self, memory: int, sequences: int, context: int) -> tuple[int, int]:
        """How many sequences, and how many blocks between them, fit in `memory` bytes.

        The sequences' fixed-size states get at most half of the memory.
        """
        sequences = max(1, min(sequences, memory // 2 // max(1, self.sequence_bytes)))
        blocks = max(0, memory - sequences * self.sequence_bytes) // self.block_bytes
        return sequences, min(blocks, sequences * (context // BLOCK_TOKENS + 2))

    def allocate_cache(self, blocks: int) -> None:
        """Each sequence brings its own."""

    def warm_up(self, max_sequences: int) -> None:
        """There is nothing to capture."""

    def indivisible_around(self, tokens: list[int], media_tokens: int, cut: int) -> range:
        """The positions that must share a forward, if a cut before `cut` would part them."""
        if not 0 < cut < media_tokens:
            return range(0)
        if not self._divides_images:
            return range(media_tokens)
        return bidirectional_image_around(self._model.config, tokens, media_tokens, cut)

    def prepare(
        self, batch: Batch, on_error: OnChunkError | None = None
    ) -> Callable[[], torch.Tensor]:
        """With `on_error`, a chunk that fails gets logits of zero, and the other chunks go on."""
        return lambda: self._run(batch, on_error)

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        return self._draw_tokens(logits, draws)

    def _run(self, batch: Batch, on_error: OnChunkError | None) -> torch.Tensor:
        logits = [torch.empty(0, self.vocab_size, device=self.device)]
        for index, state in enumerate(batch.own_states):
            assert state is not None
            first, end = batch.row_starts[index : index + 2]
            # The wanted rows are counted back from the chunk's end, so they are negative.
            wanted = [row - end for row in batch.logit_rows if first <= row < end]
            keep = -min(wanted, default=-1)
            tokens = batch.tokens[first:end]
            try:
                logits.append(self._advance(state, tokens, batch.positions[first], keep)[wanted])
            except Exception as error:
                if on_error is None:
                    raise
                on_error(index, error)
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
        if start == 0 or self.chunks:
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
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return value.nbytes
    with contextlib.suppress(TypeError):
        value = value if isinstance(value, list | tuple | dict) else vars(value)
    parts = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple)
        else ()
    )
    return sum(_bytes_in(part, seen) for part in parts)
