"""What each key and team has used today and this month, on all ingresses together."""

from collections import Counter, defaultdict

from deployments.contracts.changes import Changes, Cursor
from deployments.contracts.usage import Spent, Usage, month_of, today
from deployments.control.change_log import ChangeLog
from deployments.control.store.rows import UsageRows

_NOTHING = Spent()
_UNUSED = Usage()


class Spending:
    """Adds usage rows up by account.

    The rows of the open days, which may still grow, are held one by one. Of the month's earlier
    days, which are settled, only each account's cost is held.
    """

    def __init__(self) -> None:
        self.day = today()
        self._spent: dict[str, Spent] = {}
        self._log = ChangeLog()
        self._first_open_day = ""
        self._rows_by_day: dict[str, UsageRows] = defaultdict(dict)
        self._settled_costs: Counter[str] = Counter()

    def count(self, rows: UsageRows) -> None:
        """Takes running totals. Of two values for the same row, the greater is the newer."""
        self._follow_the_date()
        for row, used in rows.items():
            _, scope = row
            if scope.day < self._first_open_day:
                continue
            known_rows = self._rows_by_day[scope.day]
            known = known_rows.get(row, _UNUSED)
            if used > known:
                known_rows[row] = used
                self._add(scope.day, scope.accounts, used.minus(known))

    def settle(self, month: str, first_open_day: str, costs: Counter[str]) -> None:
        """Takes each account's cost for the month's days before `first_open_day`."""
        self._follow_the_date()
        if month != month_of(self.day):
            return
        corrections = costs.copy()
        corrections.subtract(self._settled_costs)
        for day in [day for day in self._rows_by_day if day < first_open_day]:
            rows = self._rows_by_day.pop(day)
            if month_of(day) == month:
                for (_, scope), used in rows.items():
                    corrections.subtract(dict.fromkeys(scope.accounts, used.cost))
        for account, cost in corrections.items():
            if cost:
                self._change(account, Spent(cost_this_month=cost))
        self._settled_costs = costs
        self._first_open_day = first_open_day

    def since(self, cursor: Cursor) -> Changes[Spent]:
        changed = self._log.since(cursor)
        if changed is None:
            return Changes(self._log.cursor, True, dict(self._spent))
        return Changes(self._log.cursor, False, {each: self._spent[each] for each in changed})

    def _add(self, day: str, accounts: tuple[str, ...], used: Usage) -> None:
        # An ingress's clock may be ahead. Its row is then added when its day comes.
        if day > self.day:
            return
        growth = Spent(used.tokens, used.cost, used.cost).as_of(self.day, counted_on=day)
        for account in accounts:
            self._change(account, growth)

    def _change(self, account: str, growth: Spent) -> None:
        self._spent[account] = self._spent.get(account, _NOTHING).plus(growth)
        self._log.note(account)

    def _follow_the_date(self) -> None:
        earlier_day = self.day
        self.day = max(earlier_day, today())
        if self.day == earlier_day:
            return
        self._log = ChangeLog()
        if month_of(self.day) == month_of(earlier_day):
            self._spent = {
                account: spent.as_of(self.day, counted_on=earlier_day)
                for account, spent in self._spent.items()
            }
        else:
            self._spent = {}
            self._settled_costs = Counter()
        for day, rows in self._rows_by_day.items():
            if day > earlier_day:
                for (_, scope), used in rows.items():
                    self._add(day, scope.accounts, used)
