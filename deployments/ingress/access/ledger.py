"""What each key uses on this ingress, and what it used on the others when they last reported."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from deployments.contracts.reports import ClusterView
from deployments.contracts.usage import RATE_WINDOW_S, KeyLoad, Usage, UsageScope, today

_NOTHING = Usage()


class Ledger:
    """Requests are billed here, and limits are checked against it. Each sync reports it."""

    def __init__(self) -> None:
        self.ingresses = 1
        """How many ingresses are serving, this one included."""
        self.loads: dict[str, KeyLoad] = defaultdict(KeyLoad)
        """What each key is using on this ingress now."""
        self.unsynced_requests: Counter[str] = Counter()
        """By key, the requests admitted here that the other ingresses may not know of yet."""
        self.unsynced_tokens: Counter[str] = Counter()
        """The tokens that those requests reserved."""
        self._requests_in_report: Counter[str] = Counter()
        self._tokens_in_report: Counter[str] = Counter()
        self._view: ClusterView | None = None
        self._report_number = 0
        self._usage: dict[UsageScope, Usage] = {}
        self._unstored: dict[UsageScope, int] = {}
        """Totals that are not in the database yet, with the number of their first report."""
        self._tokens_by_day_and_key: Counter[tuple[str, str]] = Counter()

    @property
    def has_unstored_usage(self) -> bool:
        return bool(self._unstored)

    @contextlib.contextmanager
    def reserving(self, key_id: str, tokens: int) -> Iterator[None]:
        """Counts the tokens against the key's limits while the block runs."""
        self.loads[key_id].reserved_tokens += tokens
        try:
            yield
        finally:
            self.loads[key_id].reserved_tokens -= tokens

    def own_load(self, key_id: str) -> KeyLoad:
        return _within_rate_window(self.loads.get(key_id) or KeyLoad())

    def total_load(self, key_id: str) -> KeyLoad:
        """The key's load on all ingresses. It is only for reading."""
        elsewhere = self._view.loads_elsewhere.get(key_id) if self._view else None
        if elsewhere is None:
            return self.own_load(key_id)
        return self.own_load(key_id) + _within_rate_window(elsewhere)

    def tokens_today(self, key_id: str) -> int:
        """The key's tokens on all ingresses since midnight, UTC."""
        day = today()
        tokens = self._tokens_by_day_and_key[day, key_id]
        if self._view and self._view.day == day:
            tokens += self._view.tokens_elsewhere.get(key_id, 0)
        return tokens

    def bill(self, key_id: str, model: str, used: Usage) -> None:
        scope = UsageScope(today(), key_id, model)
        self._usage[scope] = self._usage.get(scope, _NOTHING).plus(used)
        self._unstored[scope] = self._report_number + 1
        self._tokens_by_day_and_key[scope.day, key_id] += used.tokens

    def report(self) -> tuple[int, dict[str, KeyLoad], dict[UsageScope, Usage]]:
        """The next report's number, the keys' loads, and the usage totals to store.

        A total is sent in every report until Control says that it is in the database.
        """
        self._report_number += 1
        self._requests_in_report = self.unsynced_requests.copy()
        self._tokens_in_report = self.unsynced_tokens.copy()
        for key_id in list(self.loads):
            if self.own_load(key_id) == KeyLoad():
                del self.loads[key_id]
        loads = {key_id: load.copy() for key_id, load in self.loads.items()}
        usage = {scope: self._usage[scope] for scope in self._unstored}
        return self._report_number, loads, usage

    def adopt(self, view: ClusterView) -> None:
        """Takes Control's answer to the latest report."""
        self._view = view
        self.ingresses = max(1, view.ingresses)
        self.unsynced_requests -= self._requests_in_report
        self.unsynced_tokens -= self._tokens_in_report
        for scope, first_report in list(self._unstored.items()):
            if first_report <= view.stored_sequence:
                del self._unstored[scope]
        self._forget_past_days()

    def _forget_past_days(self) -> None:
        current_day = today()
        for scope in list(self._usage):
            if scope.day < current_day and scope not in self._unstored:
                del self._usage[scope]
        for day, key_id in list(self._tokens_by_day_and_key):
            if day < current_day:
                del self._tokens_by_day_and_key[day, key_id]


def _within_rate_window(load: KeyLoad) -> KeyLoad:
    window_start = int(time.time()) - RATE_WINDOW_S
    if load.started and min(load.started) < window_start:
        load.forget_before(window_start)
    return load
