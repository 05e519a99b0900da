"""Remembers which entries of a table have changed, so that a sync sends only those."""

import uuid

from deployments.contracts.changes import Cursor


class ChangeLog:
    """Holds each account once, at the position of its latest change."""

    def __init__(self) -> None:
        self._epoch = uuid.uuid4().hex
        self._position = 0
        self._positions: dict[str, int] = {}
        """By account, with the latest change last."""

    @property
    def cursor(self) -> Cursor:
        return Cursor(self._epoch, self._position)

    def note(self, account: str) -> None:
        self._position += 1
        self._positions.pop(account, None)
        self._positions[account] = self._position

    def has(self, cursor: Cursor) -> bool:
        return cursor.epoch == self._epoch

    def since(self, cursor: Cursor) -> list[str] | None:
        """The accounts that have changed. None if the cursor is from another log."""
        if not self.has(cursor):
            return None
        changed = []
        for account, position in reversed(self._positions.items()):
            if position <= cursor.position:
                break
            changed.append(account)
        return changed
