"""What each key and team uses on this ingress, and what Control last said of them."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

from deployments.contracts.changes import Cursor
from deployments.contracts.reports import ClusterView, LedgerReport
from deployments.contracts.usage import (
    RATE_WINDOW_S,
    KeyLoad,
    Reservation,
    Spent,
    Usage,
    UsageScope,
    today,
)

MOST_USERS_A_DAY = 1000
"""How many of one key's users get rows of their own, since a client can invent any number."""
OTHER_USERS = "(other)"

_UNUSED = Usage()
_NOTHING_SPENT = Spent()
_NOTHING_RESERVED = Reservation()


class _Unsynced:
    """What has happened here that Control's latest answer does not include."""

    def __init__(self) -> None:
        self.admitted: dict[str, Reservation] = {}
        """By account."""
        self.billed: dict[str, dict[str, Usage]] = defaultdict(dict)
        """By day, and within a day by account."""

    def absorb(self, later: "_Unsynced") -> None:
        for account, reserved in later.admitted.items():
            self.admitted[account] = self.admitted.get(account, _NOTHING_RESERVED).plus(reserved)
        for day, by_account in later.billed.items():
            for account, used in by_account.items():
                self.bill(day, account, used)

    def bill(self, day: str, account: str, used: Usage) -> None:
        by_account = self.billed[day]
        by_account[account] = by_account.get(account, _UNUSED).plus(used)


class Ledger:
    """Requests are billed here, and limits are checked against it. Each sync reports it."""

    def __init__(self) -> None:
        self.ingresses = 1
        """How many ingresses are serving, this one included."""
        self._report_number = 0
        self._unreported = _Unsynced()
        self._unanswered = _Unsynced()

        self._loads: dict[str, KeyLoad] = defaultdict(KeyLoad)
        self._changed_loads: set[str] = set()
        self._control_has_loads = False
        self._next_sweep_at = 0.0
        self._loads_elsewhere: dict[str, KeyLoad] = {}
        self._loads_cursor = Cursor()

        self._usage: dict[UsageScope, Usage] = {}
        self._unstored: dict[UsageScope, int] = {}
        """Totals that are not in the database yet, with the number of their first report."""
        self._users: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By day and key id."""
        self._first_day = today()
        """Nothing is held of the days before this one."""
        self._spent: dict[str, Spent] = {}
        self._spent_day = today()
        self._spent_cursor = Cursor()

    @property
    def has_unstored_usage(self) -> bool:
        return bool(self._unstored)

    def load_to_change(self, account: str) -> KeyLoad:
        """The account's load on this ingress. The next report carries it."""
        self._changed_loads.add(account)
        return self._loads[account]

    def own_load(self, account: str) -> KeyLoad:
        """It is only for reading."""
        return _within_rate_window(self._loads.get(account) or KeyLoad())

    def total_load(self, account: str) -> KeyLoad:
        """The account's load on all ingresses. It is only for reading."""
        elsewhere = self._loads_elsewhere.get(account)
        if elsewhere is None:
            return self.own_load(account)
        return self.own_load(account) + _within_rate_window(elsewhere)

    def reserve(self, account: str, reserved: Reservation) -> None:
        self._hold(account, reserved)
        admitted = self._unreported.admitted
        admitted[account] = admitted.get(account, _NOTHING_RESERVED).plus(reserved)

    def release(self, account: str, reserved: Reservation) -> None:
        load = self.load_to_change(account)
        load.reserved = load.reserved.minus(reserved)

    @contextlib.contextmanager
    def reserving(self, accounts: tuple[str, ...], used: Usage) -> Iterator[None]:
        """Counts the usage against the accounts' daily limits and budgets while the block runs."""
        reserved = Reservation(tokens=used.tokens, cost=used.cost)
        for account in accounts:
            self._hold(account, reserved)
        try:
            yield
        finally:
            for account in accounts:
                self.release(account, reserved)

    def unsynced(self, account: str) -> Reservation:
        """What was admitted here that the other ingresses may not know of yet."""
        unreported = self._unreported.admitted.get(account, _NOTHING_RESERVED)
        return unreported.plus(self._unanswered.admitted.get(account, _NOTHING_RESERVED))

    def spent(self, account: str) -> Spent:
        """What the account has used on all ingresses, today and this month."""
        day = today()
        spent = self._spent.get(account, _NOTHING_SPENT).as_of(day, counted_on=self._spent_day)
        for unsynced in (self._unanswered, self._unreported):
            for counted_on, by_account in unsynced.billed.items():
                if used := by_account.get(account):
                    growth = Spent(used.tokens, used.cost, used.cost)
                    spent = spent.plus(growth.as_of(day, counted_on))
        return spent

    def user_to_bill(self, key_id: str, user: str) -> str:
        """The user's own name, unless the key has named too many others today."""
        if not user:
            return user
        named = self._users[today(), key_id]
        if user not in named and len(named) >= MOST_USERS_A_DAY:
            return OTHER_USERS
        named.add(user)
        return user

    def bill(self, scope: UsageScope, used: Usage) -> None:
        self._usage[scope] = self._usage.get(scope, _UNUSED).plus(used)
        self._unstored[scope] = self._report_number + 1
        for account in scope.accounts:
            self._unreported.bill(scope.day, account, used)

    def report(self) -> LedgerReport:
        """A usage total is sent in every report until Control says that it is in the database."""
        self._report_number += 1
        self._unanswered.absorb(self._unreported)
        self._unreported = _Unsynced()
        has_all_loads = not self._control_has_loads
        # If no answer comes, the changes may be lost, so the next report has all the loads.
        self._control_has_loads = False
        return LedgerReport(
            sequence=self._report_number,
            loads=self._loads_to_report(has_all_loads),
            usage={scope: self._usage[scope] for scope in self._unstored},
            has_all_loads=has_all_loads,
            loads_cursor=self._loads_cursor,
            spent_cursor=self._spent_cursor,
        )

    def adopt(self, view: ClusterView) -> None:
        """Takes Control's answer to the latest report."""
        self.ingresses = max(1, view.ingresses)
        self._unanswered = _Unsynced()
        self._adopt_loads(view)
        if view.spent.is_whole:
            self._spent = {}
        self._spent |= view.spent.by_account
        self._spent_day = view.day
        self._spent_cursor = view.spent.cursor
        for scope, first_report in list(self._unstored.items()):
            if first_report <= view.stored_sequence:
                del self._unstored[scope]
        self._forget_past_days()

    def _hold(self, account: str, reserved: Reservation) -> None:
        load = self.load_to_change(account)
        load.reserved = load.reserved.plus(reserved)

    def _loads_to_report(self, all_of_them: bool) -> dict[str, KeyLoad]:
        accounts = self._changed_loads
        self._changed_loads = set()
        if all_of_them:
            accounts.update(self._loads)
        elif time.monotonic() >= self._next_sweep_at:
            # Nothing else notices a load whose last request has left the rate window.
            self._next_sweep_at = time.monotonic() + RATE_WINDOW_S
            accounts.update(each for each in self._loads if self.own_load(each).is_empty)
        loads = {account: self.own_load(account).copy() for account in accounts}
        for account, load in loads.items():
            if load.is_empty:
                self._loads.pop(account, None)
        return loads

    def _adopt_loads(self, view: ClusterView) -> None:
        changes = view.loads_elsewhere
        # A whole table may come from a Control that is new, or that had forgotten this ingress.
        self._control_has_loads = not changes.is_whole
        self._loads_cursor = changes.cursor
        if changes.is_whole:
            self._loads_elsewhere = {}
        for account, load in changes.by_account.items():
            if load.is_empty:
                self._loads_elsewhere.pop(account, None)
            else:
                self._loads_elsewhere[account] = load

    def _forget_past_days(self) -> None:
        day = today()
        if day <= self._first_day or any(scope.day < day for scope in self._unstored):
            return
        self._first_day = day
        self._usage = {scope: used for scope, used in self._usage.items() if scope.day >= day}
        for named_on, key_id in list(self._users):
            if named_on < day:
                del self._users[named_on, key_id]


def _within_rate_window(load: KeyLoad) -> KeyLoad:
    load.forget_before(int(time.time()) - RATE_WINDOW_S)
    return load
