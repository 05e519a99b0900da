"""A KV cache takes its memory a little ahead of the blocks in use."""

import ctypes
import mmap

import pytest

from deployments.kernels.cpu.cache_pages import CachePages, LayerBlocks
from deployments.kernels.cpu.library import CpuKernels
from tests.support import needs

MIB = 1 << 20
BLOCK_BYTES = MIB // 16
BLOCKS = 80
LAYER_BYTES = BLOCKS * BLOCK_BYTES


@pytest.fixture
def memory():
    """Room for two layers, and as much again that belongs to neither. It has no huge pages."""
    return mmap.mmap(-1, 4 * LAYER_BYTES)


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def pages_of(memory):
    layers = [LayerBlocks(address_of(memory) + at, BLOCK_BYTES) for at in (0, LAYER_BYTES)]
    return CachePages(CpuKernels(needs.cpu_builds()[0], threads=2), layers, BLOCKS)


def resident_mib(memory):
    pages = ctypes.create_string_buffer(len(memory) // mmap.PAGESIZE)
    start = ctypes.c_void_p(address_of(memory))
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(memory)), pages) == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE / MIB


def test_each_layer_stays_at_most_a_huge_page_ahead_and_within_the_cache(memory):
    pages = pages_of(memory)
    sizes = []
    for block in (0, 31, 32, 5, 64, 79):
        pages.touch_from(block)
        sizes.append(resident_mib(memory))
    assert sizes == [4, 4, 8, 8, 10, 10]


def test_touching_changes_no_byte(memory):
    contents = b"\xa5" * len(memory)
    memory[:] = contents
    pages_of(memory).touch_from(0)
    assert memory[:] == contents
