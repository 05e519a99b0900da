"""Divides a replica's cache memory between the kinds of cache that its model has."""

from typing import NamedTuple

from deployments.engine.cache.window_tables import most_window_blocks
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, CacheSizes, blocks_for

# For each place in the batch there are this many slots: its own, and the rest for snapshots.
_SLOTS_PER_SEQUENCE = 3
# Blocks that take no memory are still counted one by one, so their number is bounded.
_MOST_EMPTY_BLOCKS = 1 << 16


class StepLimits(NamedTuple):
    """The most sequences and tokens in one step, and the longest context of a sequence."""

    sequences: int
    tokens: int
    context: int


def divide_memory(
    memory: int, needs: CacheNeeds, limits: StepLimits, shares_prefixes: bool = True
) -> CacheSizes:
    """Recurrent states get up to half of the bytes, and KV blocks get the rest."""
    state_slots = 0
    if needs.state_bytes:
        wanted = limits.sequences * (_SLOTS_PER_SEQUENCE if shares_prefixes else 1)
        state_slots = max(1, min(wanted, memory // 2 // needs.state_bytes))
    left = memory - state_slots * needs.state_bytes
    if left < 0:
        return CacheSizes(0)
    window_blocks = _window_blocks(left, needs, limits)
    left -= window_blocks * needs.window_block_bytes

    context_blocks = blocks_for(limits.context) + 1
    if needs.block_bytes:
        blocks = left // needs.block_bytes
    else:
        blocks = max(context_blocks, min(limits.sequences * context_blocks, _MOST_EMPTY_BLOCKS))
    if needs.window_block_bytes and window_blocks < _for_one_sequence(needs, limits):
        # Without room for a whole window, no sequence can be longer than the sliding blocks.
        blocks = min(blocks, window_blocks)
    return CacheSizes(blocks, window_blocks, state_slots)


def most_sequences(sizes: CacheSizes, wanted: int, shares_prefixes: bool = True) -> int:
    """The size of a full batch. A larger one would push every snapshot out of the state slots."""
    if not sizes.state_slots:
        return wanted
    room = sizes.state_slots // (_SLOTS_PER_SEQUENCE if shares_prefixes else 1)
    return max(1, min(wanted, room))


def _window_blocks(memory: int, needs: CacheNeeds, limits: StepLimits) -> int:
    """Short sequences need as many sliding blocks as others, and long ones need fewer."""
    if not needs.window_block_bytes:
        return 0
    blocks = memory // (needs.block_bytes + needs.window_block_bytes)
    one_sequence = _for_one_sequence(needs, limits)
    if blocks <= one_sequence:
        return blocks
    # Twice what a full batch holds leaves as much again for the prefix cache.
    blocks = min(blocks, 2 * limits.sequences * one_sequence)
    # The other layers may take up to half of the memory in order to hold one whole context.
    for_one_context = min(memory // 2, blocks_for(limits.context) * needs.block_bytes)
    blocks = min(blocks, (memory - for_one_context) // needs.window_block_bytes)
    return max(blocks, one_sequence)


def _for_one_sequence(needs: CacheNeeds, limits: StepLimits) -> int:
    return most_window_blocks(needs.window, limits.tokens, BLOCK_TOKENS)
