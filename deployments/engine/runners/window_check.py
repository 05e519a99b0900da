"""The load-time check of the packed runner's sliding window, at the window's real size.

Running thousands of tokens would make every load slow. So the check computes only three blocks of
keys and values, and repeats them to make up a context that is longer than the window: one block
before the window, one in the window's older half and one in its newer half. A few tokens then run
at the end of that context. A window that is missing, too long or too short changes the mix of the
three blocks that those tokens attend to.
"""

import random
from typing import Any

import torch
from transformers import Cache, DynamicCache, DynamicLayer

from deployments.engine.models.errors import MismatchError
from deployments.engine.runners.base import Runner
from deployments.engine.runners.check import ExpectedLogprobs
from deployments.engine.runners.configs import cache_argument, longest_context, window_sizes
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes

_BEFORE_WINDOW, _OLDER_HALF, _NEWER_HALF, _QUERY_BLOCK = range(4)
_QUERY_TOKENS = 8


class WindowCheck:
    """Holds transformers' logprobs past the end of each window that the model's config names.

    The plain runner needs no such check, because transformers itself applies the window there.
    """

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        """`model` must still be unmodified and use eager attention."""
        generator = random.Random(0)
        token_ids = range(model.get_input_embeddings().num_embeddings // 2)
        self._blocks = [generator.choices(token_ids, k=BLOCK_TOKENS) for _ in range(_QUERY_BLOCK)]
        self._query = generator.choices(token_ids, k=_QUERY_TOKENS)
        self._tables = _block_tables(model.config.get_text_config())
        self._expected: dict[int, ExpectedLogprobs] = {}
        if not self._tables:
            return
        # A cache that is made without a config keeps every key, whatever the window.
        computed = DynamicCache()
        _forward(model, self._blocks, computed, start=0)
        for window, table in self._tables.items():
            layers = [_RepeatedBlocks(layer, table) for layer in computed.layers]
            start = len(table) * BLOCK_TOKENS
            logits = _forward(model, [self._query], Cache(layers=[*layers]), start)
            self._expected[window] = ExpectedLogprobs(model, logits[0])

    @torch.inference_mode()
    def verify(self, runner: Runner) -> None:
        """Raises MismatchError unless the runner agrees with transformers past every window."""
        if not self._tables:
            return
        runner.allocate_cache(CacheSizes(_QUERY_BLOCK + 1))
        batch = Batch()
        for block, tokens in enumerate(self._blocks):
            batch.add(tokens, 0, Placement([block]), logits_at=range(0))
        runner.prepare(batch)()
        for window, table in self._tables.items():
            start = len(table) * BLOCK_TOKENS
            batch = Batch()
            logits_at = range(start, start + _QUERY_TOKENS)
            batch.add(self._query, start, Placement([*table, _QUERY_BLOCK]), logits_at)
            expected = self._expected[window]
            try:
                expected.require_small(expected.error_of(runner.prepare(batch)()))
            except MismatchError as error:
                raise MismatchError(f"past a sliding window of {window} tokens, {error}") from None


def _block_tables(config: Any) -> dict[int, list[int]]:
    """For each window that a sequence can outgrow, the block table of a context past it."""
    longest = longest_context(config)
    tables = {}
    for window in window_sizes(config):
        # PlainForward's own prompts outgrow a window of up to one block.
        if window <= BLOCK_TOKENS or (longest and window >= longest):
            continue
        window_blocks = window // BLOCK_TOKENS
        older_blocks = window_blocks // 2
        table = [_BEFORE_WINDOW] * window_blocks
        table += [_OLDER_HALF] * older_blocks
        table += [_NEWER_HALF] * (window_blocks - older_blocks)
        if longest:
            most_blocks = (longest - _QUERY_TOKENS) // BLOCK_TOKENS
            table = table[-most_blocks:]
        tables[window] = table
    return tables


def _forward(model: Any, tokens: list[list[int]], cache: Cache, start: int) -> torch.Tensor:
    input_ids = torch.tensor(tokens, device=model.device)
    positions = torch.arange(start, start + input_ids.shape[1], device=model.device)
    output = model(
        input_ids=input_ids,
        position_ids=positions.expand_as(input_ids),
        use_cache=True,
        **{cache_argument(model): cache},
    )
    logits: torch.Tensor = output.logits
    return logits


class _RepeatedBlocks(DynamicLayer):
    """One layer of a transformers cache whose keys and values are laid out by a block table.

    The long tensors are built on each use and never kept, so only one layer's are held at a time.
    """

    def __init__(self, computed: Any, table: list[int]) -> None:
        """Entry i along the batch dimension of the cache layer `computed` is block i."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._computed = computed
        self._table = table

    def get_seq_length(self) -> int:
        return len(self._table) * BLOCK_TOKENS

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys = self._after_context(self._computed.keys, key_states)
        values = self._after_context(self._computed.values, value_states)
        return keys, values

    def _after_context(self, blocks: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        pieces = blocks.split(1)
        return torch.cat([*(pieces[block] for block in self._table), new], dim=-2)
