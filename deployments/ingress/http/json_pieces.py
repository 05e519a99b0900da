"""Writes JSON a little at a time, for replies that can run to many megabytes.

All of an ingress's streams share one event loop, and they all pause while it builds a reply.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from deployments.ingress.http.errors import to_json

SCALARS_PER_PIECE = 2048
"""About how many numbers or short strings are written in one go."""
_SCALARS = (str, int, float, type(None))


@dataclass(frozen=True)
class LazyArray:
    """A JSON array whose elements are built only when it is their turn to be written."""

    items: Sequence[Any]
    to_element: Callable[[Any], Any] | None = None
    """Turns an item into plain JSON data. None means that the items already are such data."""
    scalars_per_element: int = 1
    """About how many numbers or strings an element holds, which sets how many fit in a piece."""


def json_pieces(value: Any) -> Iterator[str]:
    """Yields the text that `to_json` would give, in pieces that each take little work.

    Besides JSON data with string keys, `value` may hold a `LazyArray` or an iterator wherever it
    could hold a list. A long list should be a `LazyArray`, which is much faster to write.
    """
    if _holds_no_array(value):
        yield to_json(value)
    elif isinstance(value, dict):
        yield from _object_pieces(value)
    elif isinstance(value, LazyArray):
        yield from _lazy_array_pieces(value)
    elif isinstance(value, list | Iterator):
        yield from _array_pieces(iter(value))
    else:
        yield to_json(value)


def _holds_no_array(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, _SCALARS)
    for member in value.values():
        if not isinstance(member, _SCALARS) and not _holds_no_array(member):
            return False
    return True


def _object_pieces(members: dict[str, Any]) -> Iterator[str]:
    yield "{"
    separator = ""
    for name, value in members.items():
        yield f"{separator}{to_json(name)}:"
        yield from json_pieces(value)
        separator = ","
    yield "}"


def _array_pieces(elements: Iterator[Any]) -> Iterator[str]:
    yield "["
    for position, element in enumerate(elements):
        if position:
            yield ","
        yield from json_pieces(element)
    yield "]"


def _lazy_array_pieces(array: LazyArray) -> Iterator[str]:
    yield "["
    batch_size = max(1, SCALARS_PER_PIECE // array.scalars_per_element)
    for start in range(0, len(array.items), batch_size):
        if start:
            yield ","
        batch = array.items[start : start + batch_size]
        if array.to_element:
            batch = [array.to_element(item) for item in batch]
        yield to_json(batch)[1:-1]  # The batch's own brackets are left out.
    yield "]"
