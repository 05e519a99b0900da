"""The plain runner: a separate forward for each sequence, with transformers' own cache.

It serves the models that the fused and packed runners, which use the paged KV cache, cannot.
"""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import CACHE_NAMES, cache_argument
from deployments.kernels.types import BLOCK_TOKENS, Batch, Draw, DrawTokens, OwnState


class PlainRunner:
    """It holds no blocks, but the pool still counts them, which bounds its memory."""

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

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        return lambda: self._run(batch)

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        return self._draw_tokens(logits, draws)

    def _run(self, batch: Batch) -> torch.Tensor:
        logits = [torch.empty(0, self.vocab_size, device=self.device)]
        for state, first, end in zip(
            batch.own_states, batch.row_starts, batch.row_starts[1:], strict=False
        ):
            assert state is not None
            wanted = [row - end for row in batch.logit_rows if first <= row < end]
            last_rows = self._advance(
                state, batch.tokens[first:end], batch.positions[first], -min(wanted, default=-1)
            )
            logits.append(last_rows[wanted])
        return torch.cat(logits)

    @torch.inference_mode()
    def _advance(self, state: OwnState, tokens: list[int], start: int, keep: int) -> torch.Tensor:
        """The logits of the last `keep` tokens."""
        pieces: list[tuple[list[int], dict[str, Any]]] = []
        if start == 0:
            state.cache, length = None, state.media_tokens or len(tokens)
            pieces, tokens = (
                [(tokens[:length], state.media() if state.media else {})],
                tokens[length:],
            )
        size = max(1, len(tokens)) if self.chunks else 1
        pieces += [(tokens[at : at + size], {}) for at in range(0, len(tokens), size)]
        return torch.cat([self._forward(state, *piece, keep)[-keep:] for piece in pieces])[-keep:]

    def _forward(
        self, state: OwnState, tokens: list[int], media: dict[str, Any], keep: int
    ) -> torch.Tensor:
        cache, offset, start = state.cache or (None, None, 0)
        inputs = {name: self._placed(value) for name, value in media.items()}
        inputs |= (
            {"logits_to_keep": min(keep, len(tokens))}
            if "logits_to_keep" in self._parameters
            else {}
        )
        if self._offset_holder is not None:
            self._offset_holder.rope_deltas = offset
        ids = torch.tensor([tokens], device=self.device)
        if self._positions:
            inputs["position_ids"] = torch.arange(start, start + len(tokens), device=self.device)[
                None
            ]
        output = self._model(input_ids=ids, use_cache=True, **{self._cache_name: cache}, **inputs)
        if (cache := next((output[name] for name in CACHE_NAMES if name in output), None)) is None:
            raise UnsupportedModelError("its forward returns no cache")
        state.cache = cache, getattr(self._offset_holder, "rope_deltas", None), start + len(tokens)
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
