"""Whose limits a request is held to, and how much of each limit is used."""

import calendar
import time
from collections import Counter
from typing import Literal, NamedTuple

from deployments.config import KeyLimits
from deployments.contracts.keys import Key
from deployments.contracts.money import to_trillionths
from deployments.contracts.usage import RATE_WINDOW_S
from deployments.ingress.access.ledger import Ledger

_SECONDS_A_DAY = 86400


class Account(NamedTuple):
    """What usage is counted for and limited: a key, a team, or the whole server."""

    id: str
    kind: Literal["key", "team", "server"]
    limits: KeyLimits


class Standing(NamedTuple):
    """How much of one limit is used. A budget's amounts are in trillionths."""

    name: str
    limit: int
    used: int
    reset_s: int | None
    """How long until nothing of it is used. None for `max_concurrent`, as nobody can tell."""

    @property
    def remaining(self) -> int:
        return max(0, self.limit - self.used)


def limited_accounts(key: Key) -> list[Account]:
    """The key and its team, each only if it limits an amount."""
    accounts = []
    if _limits_an_amount(key.limits):
        accounts.append(Account(key.id, "key", key.limits))
    if key.team and _limits_an_amount(key.team.limits):
        accounts.append(Account(key.team.id, "team", key.team.limits))
    return accounts


def standings(ledger: Ledger, account: Account) -> list[Standing]:
    """One for each limit that the account has, counting all ingresses."""
    limits = account.limits
    load = ledger.total_load(account.id)
    found = []
    if rate := limits.requests_per_minute:
        reset_s = seconds_until_fewer_than(1, load.started)
        found.append(Standing("requests_per_minute", rate, load.started.total(), reset_s))
    if rate := limits.tokens_per_minute:
        reset_s = seconds_until_fewer_than(1, load.tokens)
        found.append(Standing("tokens_per_minute", rate, load.tokens.total(), reset_s))
    if concurrent := limits.max_concurrent:
        found.append(Standing("max_concurrent", concurrent, load.reserved.requests, None))
    return found + calendar_standings(ledger, account)


def calendar_standings(ledger: Ledger, account: Account) -> list[Standing]:
    """The standings of the limits that start anew with each day or month."""
    budget = account.limits.budget
    daily = account.limits.tokens_per_day
    if not budget and not daily:
        return []
    spent = ledger.spent(account.id)
    found = []
    if budget:
        amount = to_trillionths(budget.amount)
        if budget.period == "day":
            found.append(Standing("budget", amount, spent.cost_today, _seconds_left_today()))
        else:
            found.append(
                Standing("budget", amount, spent.cost_this_month, _seconds_left_in_month())
            )
    if daily:
        found.append(Standing("tokens_per_day", daily, spent.tokens_today, _seconds_left_today()))
    return found


def seconds_until_fewer_than(count: int, by_second: Counter[int]) -> int:
    """How long until less than `count` of what was counted lies within the last minute."""
    remaining = by_second.total()
    now = int(time.time())
    wait_s = 0
    for second in sorted(by_second):
        if remaining < count:
            break
        remaining -= by_second[second]
        wait_s = second + RATE_WINDOW_S + 1 - now
    return wait_s


def _limits_an_amount(limits: KeyLimits) -> bool:
    # `models` is applied where a model's name is resolved, and `storage_mb` in the store.
    return bool(
        limits.requests_per_minute
        or limits.tokens_per_minute
        or limits.tokens_per_day
        or limits.max_concurrent
        or limits.budget
    )


def _seconds_left_today() -> int:
    return _SECONDS_A_DAY - int(time.time()) % _SECONDS_A_DAY


def _seconds_left_in_month() -> int:
    now = time.gmtime(time.time())
    _, days_in_month = calendar.monthrange(now.tm_year, now.tm_mon)
    return (days_in_month - now.tm_mday) * _SECONDS_A_DAY + _seconds_left_today()
