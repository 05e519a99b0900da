"""Holds each key and each team to its limits across all ingresses.

An ingress decides from its own counts plus the other ingresses' counts as last heard. Between two
syncs it admits at most its share of a tenth of a limit, or one request. So all ingresses together
overshoot a limit by no more than that. Only a request beyond that allowance, or one that is about
to be refused, waits for a sync with Control.

CONTRIBUTING.md lists the steps for adding a limit.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.keys import Key
from deployments.contracts.money import format_cost, to_trillionths
from deployments.contracts.usage import ALL_KEYS, KeyLoad, Reservation
from deployments.ingress.access.accounts import (
    Account,
    Standing,
    calendar_standings,
    limited_accounts,
    seconds_until_fewer_than,
    standings,
)
from deployments.ingress.access.ledger import Ledger
from deployments.shares import Shares

_ALLOWED_OVERSHOOT = 0.1
_POLL_S = 0.1
# How long a key that is below its fair share waits for a place on a full server.
_PLACE_WAIT_S = 5
_MOST_WAITING_REQUESTS = 256
# Low-priority requests leave the rest of a `tokens_per_minute` limit to the key's live requests.
_LOW_PRIORITY_SHARE_OF_RATE = 0.8
_LOW_PRIORITY_POLL_S = 0.5
_HEADER_UNITS = {
    "requests_per_minute": "requests",
    "tokens_per_minute": "tokens",
    "tokens_per_day": "tokens",
}


class ControlSync(Protocol):
    """What the limiter needs of `ControlClient`."""

    reachable: bool

    def hurry(self) -> None: ...

    async def refresh(self) -> None: ...


class Limiter:
    """Admits or refuses requests under keys' and teams' limits and `max_concurrent_requests`."""

    def __init__(self, ledger: Ledger, control: ControlSync, max_concurrent: int | None) -> None:
        self._ledger = ledger
        self._control = control
        self._waiting: Counter[str] = Counter()
        # The server's own cap is counted as the limit of one more account, shared by all.
        self._server = Account(ALL_KEYS, "server", KeyLimits(max_concurrent=max_concurrent))
        self._server_shares = Shares()

    async def admit(self, key: Key, wanted: Reservation) -> Callable[[], None]:
        """Raises a 429, or returns the function to call when the request ends.

        An item of a batched request wants no `requests`, as the whole has been counted once.
        """
        accounts = limited_accounts(key)
        if not accounts:
            return lambda: None
        return await self._admit(accounts, wanted)

    async def admit_to_server(self, key: Key, cleanup: contextlib.AsyncExitStack) -> None:
        """Holds a request to the cap on all keys together.

        On a full server, a key below its fair share waits for a free place. Others get a 503.
        """
        cap = self._server.limits.max_concurrent
        if not cap:
            return
        cap_here = math.ceil(cap / self._ledger.ingresses)
        may_wait = self._server_shares.is_under_share(key.tenant, cap_here)
        # A key that is over its share must not take a freed place from one that waits for it.
        most_waiting = _MOST_WAITING_REQUESTS if may_wait else 1
        if self._waiting[ALL_KEYS] >= most_waiting:
            raise _server_full(cap)
        cleanup.enter_context(self._server_shares.place(key.tenant))
        give_up_at = time.monotonic() + _PLACE_WAIT_S
        while True:
            try:
                cleanup.callback(await self._admit([self._server], Reservation(requests=1)))
                return
            except RequestError:
                if not may_wait or time.monotonic() > give_up_at:
                    raise
            await self._wait_a_moment(ALL_KEYS)

    def free_server_places(self) -> int:
        """How many places of `max_concurrent_requests` no live request holds."""
        cap = self._server.limits.max_concurrent or 0
        return cap - self._ledger.total_load(ALL_KEYS).reserved.requests

    async def wait_for_spare_tokens(self, key: Key, wanted: Reservation) -> None:
        """Holds a low-priority request back while it would crowd out the key's live ones."""
        accounts = limited_accounts(key)
        while self._is_short_of_tokens(accounts, wanted):  # noqa: ASYNC110
            await asyncio.sleep(_LOW_PRIORITY_POLL_S)

    def standings(self, account: Account) -> list[Standing]:
        return standings(self._ledger, account)

    def headers(self, key: Key) -> dict[str, str]:
        """OpenAI's x-ratelimit headers. Of several limits in one unit, they show the nearest."""
        nearest: dict[str, Standing] = {}
        for account in limited_accounts(key):
            for standing in self.standings(account):
                unit = _HEADER_UNITS.get(standing.name)
                if unit and standing.remaining <= nearest.get(unit, standing).remaining:
                    nearest[unit] = standing
        headers = {}
        for unit, standing in nearest.items():
            headers[f"x-ratelimit-limit-{unit}"] = str(standing.limit)
            headers[f"x-ratelimit-remaining-{unit}"] = str(standing.remaining)
            headers[f"x-ratelimit-reset-{unit}"] = f"{standing.reset_s}s"
        return headers

    async def _admit(self, accounts: list[Account], wanted: Reservation) -> Callable[[], None]:
        """Takes from all the accounts or from none, so a team's refusal costs its key nothing."""
        just_synced = False
        while True:
            others_count_too = self._ledger.ingresses > 1 and self._control.reachable
            refusal = self._refusal(accounts, wanted)
            if refusal and (just_synced or not others_count_too):
                raise RequestError(refusal)
            if refusal or (others_count_too and any(map(self._allowance_spent, accounts))):
                await self._control.refresh()
                just_synced = True
            elif reserved := self._fully_reserved_limit(accounts):
                await self._wait_for_reservations(*reserved)
                just_synced = False
            else:
                self._take(accounts, wanted)
                return lambda: self._release(accounts, wanted)

    def _refusal(self, accounts: list[Account], wanted: Reservation) -> Failure | None:
        """A limit that has been reached, if any. Those that last longest are named first."""
        for account in accounts:
            for standing in calendar_standings(self._ledger, account):
                if not standing.remaining:
                    return _used_up(account, standing)
        for account in accounts:
            total_load = self._ledger.total_load(account.id)
            refusal = _load_refusal(account, wanted, total_load, sharers=1)
            if refusal is None and not self._control.reachable:
                # The other ingresses' counts are going stale, so each keeps to an equal share.
                own_load = self._ledger.own_load(account.id)
                refusal = _load_refusal(account, wanted, own_load, self._ledger.ingresses)
            if refusal:
                return refusal
        return None

    def _fully_reserved_limit(self, accounts: list[Account]) -> tuple[Account, str] | None:
        """A limit of which the running requests could use up all that is left, if any."""
        for account in accounts:
            if not _reserves_tokens(account.limits):
                continue
            if self._control.reachable:
                load = self._ledger.total_load(account.id)
            else:
                load = self._ledger.own_load(account.id)
            reserved = {"budget": load.reserved.cost, "tokens_per_day": load.reserved.tokens}
            for standing in calendar_standings(self._ledger, account):
                if reserved[standing.name] >= standing.remaining:
                    return account, standing.name
            rate = account.limits.tokens_per_minute
            if rate and load.tokens.total() + load.reserved.minute_tokens >= rate:
                return account, "tokens_per_minute"
        return None

    def _is_short_of_tokens(self, accounts: list[Account], wanted: Reservation) -> bool:
        """Whether a limit is nearly reached, in a way that soon passes."""
        for account in accounts:
            if any(not each.remaining for each in calendar_standings(self._ledger, account)):
                return False
        for account in accounts:
            if rate := account.limits.tokens_per_minute:
                load = self._ledger.total_load(account.id)
                taken = load.tokens.total() + load.reserved.minute_tokens
                share = _LOW_PRIORITY_SHARE_OF_RATE * rate
                # A request that wants most of the share would otherwise wait for an idle minute.
                if taken + min(wanted.minute_tokens, share / 2) > share:
                    return True
        return self._fully_reserved_limit(accounts) is not None

    def _allowance_spent(self, account: Account) -> bool:
        """Whether this ingress has admitted all that it may without telling the others."""
        unsynced = self._ledger.unsynced(account.id)
        limits = account.limits
        share = _ALLOWED_OVERSHOOT / self._ledger.ingresses
        admitted_and_limit = (
            (unsynced.requests, limits.requests_per_minute),
            (unsynced.requests, limits.max_concurrent),
            (unsynced.minute_tokens, limits.tokens_per_minute),
            (unsynced.tokens, limits.tokens_per_day),
            (unsynced.cost, to_trillionths(limits.budget.amount) if limits.budget else None),
        )
        return any(limit and admitted > limit * share for admitted, limit in admitted_and_limit)

    async def _wait_for_reservations(self, account: Account, name: str) -> None:
        """Requests seldom use all that they reserve, so a new one waits for them."""
        if self._waiting[account.id] >= _MOST_WAITING_REQUESTS:
            message = (
                f"{_subject(account)}'s running requests could use up its {name}, "
                "and too many more are waiting."
            )
            raise RequestError(Failure(429, message, "rate_limit_exceeded", name, 1))
        await self._wait_a_moment(account.id)

    async def _wait_a_moment(self, account_id: str) -> None:
        self._waiting[account_id] += 1
        try:
            await asyncio.sleep(_POLL_S)
        finally:
            self._waiting[account_id] -= 1

    def _take(self, accounts: list[Account], wanted: Reservation) -> None:
        for account in accounts:
            self._ledger.reserve(account.id, wanted)
            if wanted.requests and account.limits.requests_per_minute:
                self._ledger.load_to_change(account.id).started[int(time.time())] += 1
        self._tell_other_ingresses()

    def _release(self, accounts: list[Account], wanted: Reservation) -> None:
        for account in accounts:
            self._ledger.release(account.id, wanted)
        self._tell_other_ingresses()

    def _tell_other_ingresses(self) -> None:
        if self._ledger.ingresses > 1:
            self._control.hurry()


def reserves_tokens(key: Key) -> bool:
    """Whether `admit` needs to know how many tokens a request can use, and what they cost."""
    return _reserves_tokens(key.limits) or bool(key.team and _reserves_tokens(key.team.limits))


def _reserves_tokens(limits: KeyLimits) -> bool:
    return bool(limits.tokens_per_day or limits.tokens_per_minute or limits.budget)


def _load_refusal(
    account: Account, wanted: Reservation, load: KeyLoad, sharers: int
) -> Failure | None:
    """Checks the rates and the concurrency, with each limit divided among `sharers` ingresses."""
    limits = account.limits
    rates = (
        ("requests_per_minute", wanted.requests and limits.requests_per_minute, load.started),
        ("tokens_per_minute", limits.tokens_per_minute, load.tokens),
    )
    for name, rate, by_second in rates:
        if rate and by_second.total() * sharers >= rate:
            retry_after_s = seconds_until_fewer_than(math.ceil(rate / sharers), by_second)
            return _limit_reached(account, name, rate, retry_after_s)
    concurrent = limits.max_concurrent
    if wanted.requests and concurrent and load.reserved.requests * sharers >= concurrent:
        if account.kind == "server":
            return _server_full(concurrent).failure
        return _limit_reached(account, "max_concurrent", concurrent, retry_after_s=1)
    return None


def _server_full(cap: int) -> RequestError:
    return overloaded(f"The server is at its limit of {cap} requests.")


def _used_up(account: Account, standing: Standing) -> Failure:
    budget = account.limits.budget
    if budget is None or standing.name != "budget":
        return _limit_reached(account, standing.name, standing.limit, standing.reset_s or 1)
    amount = format_cost(standing.limit)
    message = f"{_subject(account)} has spent its budget of {amount} a {budget.period}."
    return Failure(429, message, "insufficient_quota", "budget", standing.reset_s, final=True)


def _limit_reached(account: Account, name: str, limit: int, retry_after_s: int) -> Failure:
    message = f"{_subject(account)} has reached its {name} limit of {limit}."
    return Failure(429, message, "rate_limit_exceeded", name, max(1, retry_after_s))


def _subject(account: Account) -> str:
    return "This key's team" if account.kind == "team" else "This key"
