"""The Hub commits that each model is pinned to, so that all its replicas serve the same files.

Control may have neither the Hub's cache nor its token, so it resolves nothing itself. Replicas
propose commits (see model/pinning.py), and the first proposal wins.
"""

import logging
from collections.abc import Collection

from deployments.contracts.reports import Commits, PinKey

logger = logging.getLogger(__name__)


class Pins:
    """Needs no database, so a replica gets its answer even while the database is down."""

    def __init__(self) -> None:
        self.by_key: dict[PinKey, Commits] = {}

    def get(self, key: PinKey) -> Commits:
        """The pinned commits. Empty if there are none."""
        return self.by_key.get(key, {})

    def propose(self, key: PinKey, proposal: Commits) -> Commits:
        """Pins each repository that has no pin yet, and returns all of the model's pins."""
        pinned = proposal | self.get(key)
        if pinned != self.get(key):
            logger.info("%s is pinned to %s", key.model, pinned)
            self.by_key[key] = pinned
        return pinned

    def keep_only(self, keys: Collection[PinKey]) -> None:
        """Drops every other pin."""
        self.by_key = {key: commits for key, commits in self.by_key.items() if key in keys}
