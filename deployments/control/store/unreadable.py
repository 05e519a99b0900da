"""Keeps count of the stored rows that this release cannot read, and logs each of them once."""

import logging

from sqlalchemy import Table

logger = logging.getLogger(__name__)


def explain_unreadable(what: str, cause: str) -> str:
    """The message for an operator about a row, where `what` is such as "this key"."""
    return f"This release cannot read {what}, which is corrupt or from a newer release: {cause}"


class UnreadableRows:
    """The unreadable rows that the latest read of each table came across."""

    def __init__(self) -> None:
        self._causes_by_table: dict[str, dict[str, str]] = {}

    def update(self, table: Table, causes: dict[str, str]) -> None:
        """Takes the cause for each unreadable row by the row's name, and logs the new ones."""
        known = self._causes_by_table.get(table.name, {})
        for name, cause in causes.items():
            if known.get(name) != cause:
                logger.warning("%s", explain_unreadable(f"the row {name!r} of {table.name}", cause))
        # The store's thread calls this method while the event loop may be in `counts`, so the
        # dictionary is replaced and never changed.
        self._causes_by_table = self._causes_by_table | {table.name: causes}

    def counts(self) -> dict[str, int]:
        """The number of unreadable rows, by table name."""
        return {table: len(causes) for table, causes in self._causes_by_table.items()}
