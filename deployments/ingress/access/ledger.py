"""This ingress's counts of what each key uses, beside the last known counts of the others."""

import time
from collections import Counter, defaultdict

from deployments.contracts.reports import ClusterView
from deployments.contracts.usage import RATE_WINDOW_S, KeyLoad, Usage, UsageScope, today


class Ledger:
    def __init__(self) -> None:
        self.ingresses = 1
        self.loads: dict[str, KeyLoad] = defaultdict(KeyLoad)
        # Admitted here, and perhaps not yet known to the others.
        self.unsynced_requests: Counter[str] = Counter()
        self.unsynced_tokens: Counter[str] = Counter()
        self._syncing: tuple[Counter[str], Counter[str]] = Counter(), Counter()
        self._view: ClusterView | None = None
        self._sequence = 0
        self._usage: dict[UsageScope, Usage] = {}
        self._unstored: dict[UsageScope, int] = {}  # the first report that has the latest total
        self._tokens: Counter[tuple[str, str]] = Counter()  # by day and key

    def own_load(self, key_id: str) -> KeyLoad:
        return _recent(self.loads.get(key_id, KeyLoad()))

    def total_load(self, key_id: str) -> KeyLoad:
        elsewhere = self._view.loads_elsewhere.get(key_id) if self._view else None
        return self.own_load(key_id) + _recent(elsewhere or KeyLoad())

    def tokens_today(self, key_id: str) -> int:
        view, day = self._view, today()
        return self._tokens[day, key_id] + (
            view.tokens_elsewhere.get(key_id, 0) if view and view.day == day else 0
        )

    def bill(self, key_id: str, model: str, used: Usage) -> None:
        scope = UsageScope(today(), key_id, model)
        self._usage[scope] = Usage(
            *map(sum, zip(self._usage.get(scope, Usage()), used, strict=True))
        )
        self._unstored[scope] = self._sequence + 1
        self._tokens[scope.day, key_id] += used.tokens

    def report(self) -> tuple[int, dict[str, KeyLoad], dict[UsageScope, Usage]]:
        """Usage is sent again and again until Control says that it is in the database."""
        self._sequence += 1
        self._syncing = self.unsynced_requests.copy(), self.unsynced_tokens.copy()
        for key_id in [key_id for key_id, load in self.loads.items() if _recent(load) == KeyLoad()]:
            del self.loads[key_id]
        loads = {key_id: load + KeyLoad() for key_id, load in self.loads.items()}  # copies
        return self._sequence, loads, {scope: self._usage[scope] for scope in self._unstored}

    def adopt(self, view: ClusterView) -> None:
        self._view, self.ingresses = view, max(1, view.ingresses)
        self.unsynced_requests -= self._syncing[0]
        self.unsynced_tokens -= self._syncing[1]
        self._unstored = {
            scope: first for scope, first in self._unstored.items() if first > view.stored_sequence
        }
        day = today()
        self._usage = {
            scope: used
            for scope, used in self._usage.items()
            if scope.day >= day or scope in self._unstored
        }
        self._tokens = Counter(
            {entry: tokens for entry, tokens in self._tokens.items() if entry[0] >= day}
        )


def _recent(load: KeyLoad) -> KeyLoad:
    load.forget_before(int(time.time()) - RATE_WINDOW_S)
    return load
