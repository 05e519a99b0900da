"""Dividing a replica's memory between the kinds of cache."""

from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.engine.cache.manager import CacheManager
from deployments.engine.cache.sizing import StepLimits, divide_memory
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds

KIB, MIB, GIB = 2**10, 2**20, 2**30


@settings(max_examples=300)
@given(
    memory=st.integers(1, 2**22),
    block_bytes=st.sampled_from([0, KIB, 7 * KIB]),
    window=st.sampled_from([0, 24, 1024]),
    state_bytes=st.sampled_from([0, 3 * KIB, MIB]),
    limits=st.builds(StepLimits, st.integers(1, 64), st.integers(1, 512), st.integers(2, 8192)),
)
def test_the_caches_fit_the_memory_and_hold_the_context_that_they_promise(
    memory, block_bytes, window, state_bytes, limits
):
    needs = CacheNeeds(block_bytes, 2 * KIB if window else 0, window, state_bytes)
    sizes = divide_memory(memory, needs, limits)
    assert sizes.bytes_for(needs) <= memory
    if context := min(limits.context, sizes.blocks * BLOCK_TOKENS):
        assert CacheManager(needs, sizes, limits.tokens).could_ever_hold(context)


def test_sliding_layers_leave_room_for_a_long_context():
    """The sizes are those of Gemma 3 27B, which would need 62 GiB to keep every key."""
    layer_bytes = BLOCK_TOKENS * 2 * 16 * 128 * 2
    needs = CacheNeeds(10 * layer_bytes, 52 * layer_bytes, window=1024)
    sizes = divide_memory(20 * GIB, needs, StepLimits(256, 2048, context=131_072))
    assert sizes.blocks * BLOCK_TOKENS >= 131_072
