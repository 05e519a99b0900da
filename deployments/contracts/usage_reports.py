"""What a usage report asks of the database, and the pages in which the answer travels."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Dimension = Literal["day", "key", "team", "model", "user"]
DIMENSIONS: tuple[Dimension, ...] = ("day", "key", "team", "model", "user")
DEFAULT_DIMENSIONS: tuple[Dimension, ...] = ("day", "key", "model")


class UsageSelection(NamedTuple):
    """Which usage to add up, and by what. A filter of None lets everything through."""

    group_by: tuple[Dimension, ...] = DEFAULT_DIMENSIONS
    """In the order of `DIMENSIONS`, which is also the order that the rows are sorted by."""
    start: str = "0001-01-01"
    end: str = "9999-12-31"
    key_id: str | None = None
    team: str | None = None
    model: str | None = None
    user: str | None = None
    visible_models: tuple[str, ...] | None = None
    """If given, all other models are reported as one, whose name is "(other)"."""


class UsagePage(NamedTuple):
    """Some rows of a report. Pages keep a large report from filling any process's memory.

    The values are held by column, which is far quicker to build, to send and to write than by row.
    """

    labels: dict[str, Sequence[str | None]]
    """The columns that say what each row is about, by their names."""
    amounts: list[Sequence[int]]
    """A column for each field of `Usage`."""
    next_after: tuple[str, ...] | None
    """What to ask for the next page with. None on the last page."""
