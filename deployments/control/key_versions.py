"""The versions of the `KeySet`, kept so that an ingress gets only the keys that it lacks."""

import uuid
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from deployments.contracts.keys import Key, KeyChanges, KeySet

_VERSIONS_KEPT = 256
"""An ingress that is further behind gets all the keys."""


class _Step(NamedTuple):
    """A version, and the hashes in which the next one differs from it."""

    version: str
    changed_hashes: set[str]


class KeyVersions:
    """The current keys, and the latest steps that led to them."""

    def __init__(self) -> None:
        self.current = KeySet(uuid.uuid4().hex, by_hash={}, ever_had_key=False)
        self._steps: deque[_Step] = deque(maxlen=_VERSIONS_KEPT)

    def advance(
        self, by_hash: dict[str, Key], unreadable: dict[str, Key], ever_had_key: bool
    ) -> None:
        """Makes these the current keys, under a new version if they differ."""
        old = self.current
        changed = _changed_hashes(old.by_hash, by_hash)
        changed |= _changed_hashes(old.unreadable, unreadable)
        version = old.version
        if changed or ever_had_key != old.ever_had_key:
            self._steps.append(_Step(old.version, changed))
            version = uuid.uuid4().hex
        self.current = KeySet(version, by_hash, ever_had_key, unreadable)

    def update_for(self, version: str | None) -> KeySet | KeyChanges | None:
        """What an ingress that holds this version needs."""
        if version == self.current.version:
            return None
        hashes: set[str] = set()
        for step in reversed(self._steps):
            hashes |= step.changed_hashes
            if step.version == version:
                return KeyChanges(step.version, hashes, self._only(hashes))
        return self.current

    def _only(self, hashes: set[str]) -> KeySet:
        keys = self.current
        return replace(
            keys,
            by_hash={each: keys.by_hash[each] for each in hashes if each in keys.by_hash},
            unreadable={each: keys.unreadable[each] for each in hashes if each in keys.unreadable},
        )


def _changed_hashes(old: dict[str, Key], new: dict[str, Key]) -> set[str]:
    changed = old.keys() - new.keys()
    for digest, key in new.items():
        earlier = old.get(digest)
        # An unchanged key is nearly always the same object, which spares comparing its fields.
        if earlier is not key and earlier != key:
            changed.add(digest)
    return changed
