"""How Control keeps an ingress's copy of a table up to date without sending all of it."""

from typing import Generic, NamedTuple, TypeVar

_Value = TypeVar("_Value")


class Cursor(NamedTuple):
    """How much of a table's history an ingress has seen."""

    epoch: str = ""
    """Names the history. Each Control has its own, and may begin another at any time."""
    position: int = 0


class Changes(NamedTuple, Generic[_Value]):
    """The entries that have changed since the cursor in an ingress's report."""

    cursor: Cursor
    """The cursor for the next report."""
    is_whole: bool
    """Whether these are all the entries, and so replace the ingress's copy."""
    by_account: dict[str, _Value]
