"""Masks say which tokens may come next. They have a bit for each token id, lowest bit first."""

import math
from collections.abc import Iterable


def mask_bytes(vocab_size: int) -> int:
    """The length of llguidance's masks, which are made of whole 32-bit words."""
    return 4 * math.ceil(vocab_size / 32)


def mask_of_only(token: int, vocab_size: int) -> bytes:
    return (1 << token).to_bytes(mask_bytes(vocab_size), "little")


def mask_without(token_ids: Iterable[int], vocab_size: int) -> bytes:
    """A mask that allows every token but these."""
    mask = bytearray(b"\xff" * mask_bytes(vocab_size))
    for token in token_ids:
        byte, bit = divmod(token, 8)
        mask[byte] &= ~(1 << bit)
    return bytes(mask)
