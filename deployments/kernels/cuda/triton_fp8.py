"""Writing and reading the numbers of an FP8 KV cache. reference/fp8_cache.py describes it."""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl

from deployments.kernels.cuda.triton_packed import code_values
from deployments.kernels.reference.fp8_cache import LARGEST_FP8

_LARGEST_FP8 = tl.constexpr(LARGEST_FP8)


@triton.jit
def fp8_codes(numbers: tl.tensor) -> tl.tensor:
    """The bytes of the nearest FP8 numbers, with ties to even. Too large a number saturates.

    It works on the bits of the float32 numbers, because older GPUs have no FP8 type.
    """
    size = tl.abs(numbers)
    size = tl.where(size > _LARGEST_FP8, _LARGEST_FP8, size)
    # FP8's exponent has a bias of 7 in place of 127, and its mantissa has 20 bits fewer.
    bits = size.to(tl.int32, bitcast=True) - (120 << 23)
    normal = (bits + ((1 << 19) - 1) + (bits >> 20 & 1)) >> 20
    # Below 2**-6 the steps are 2**-9, which is what the last bit of 2**14 is worth.
    subnormal = (size + 16384.0).to(tl.int32, bitcast=True) & 15
    code = tl.where(size < 0.015625, subnormal, tl.minimum(normal, 127))  # 127 is NaN.
    return tl.where(numbers < 0, code | 128, code).to(tl.uint8)


@triton.jit
def from_cache(cached: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Keys or values in the queries' type. A GPU without an FP8 type reads FP8 as bytes."""
    if cached.dtype == tl.uint8:
        cached = code_values(cached.to(tl.int32), "fp8", 8).to(dtype)
    elif cached.dtype != dtype:
        cached = cached.to(tl.float32).to(dtype)
    return cached
