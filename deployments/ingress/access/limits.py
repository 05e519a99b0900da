"""Holds each key to its limits across all ingress replicas.

An ingress decides from its own counts plus the others' as last heard. Between two syncs it admits at most
its share of a tenth of a limit, or one request, so together they overshoot by no more than that. Only a
request beyond that allowance, or one about to be refused, waits for Control.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.keys import Key
from deployments.contracts.usage import ALL_KEYS, RATE_WINDOW_S, KeyLoad
from deployments.ingress.access.ledger import Ledger
from deployments.shares import Shares

_SLACK = 0.1
_SECONDS_A_DAY = 86400
_POLL_S = 0.1
_NEXT_PLACE_WAIT_S = 5
_MOST_WAITING = 256


class ControlSync(Protocol):
    reachable: bool

    def hurry(self) -> None: ...

    async def refresh(self) -> None: ...


class _Claim(NamedTuple):
    key_id: str
    limits: KeyLimits
    tokens: int
    requests: int


class Limiter:
    def __init__(self, ledger: Ledger, control: ControlSync, max_concurrent: int | None) -> None:
        self._ledger = ledger
        self._control = control
        self._waiting: Counter[str] = Counter()
        self.server = Key(ALL_KEYS, "server", False, KeyLimits(max_concurrent=max_concurrent))
        self._shares = Shares()

    async def admit_to_server(self, key: Key, cleanup: contextlib.AsyncExitStack) -> None:
        """Holds a request to the cap on all keys together. A key below its share gets the next free place."""
        if not (cap := self.server.limits.max_concurrent):
            return
        entitled = self._shares.is_under_share(key.tenant, math.ceil(cap / self._ledger.ingresses))
        if self._waiting[ALL_KEYS] >= (_MOST_WAITING if entitled else 1):
            raise _full(cap)
        cleanup.enter_context(self._shares.place(key.tenant))
        deadline = time.monotonic() + _NEXT_PLACE_WAIT_S
        while True:
            try:
                cleanup.callback(await self.admit(self.server, 0))
                return
            except RequestError:
                if not entitled or time.monotonic() > deadline:
                    raise
            await self._wait_as(ALL_KEYS)

    async def admit(self, key: Key, most_tokens: int, counts: bool = True) -> Callable[[], None]:
        """Returns the function that gives the slot back. `most_tokens` bounds what the request can be billed."""
        if not _is_limited(key.limits):
            return lambda: None
        claim, fresh = _Claim(key.id, key.limits, most_tokens, int(counts)), False
        while True:
            shared = self._ledger.ingresses > 1 and self._control.reachable
            refusal = self._refusal(claim)
            if refusal and (fresh or not shared):
                raise RequestError(refusal)
            if refusal or (shared and self._allowance_spent(claim)):
                await self._control.refresh()
                fresh = True
            elif self._tokens_reserved(claim):
                await self._wait_for_reservations(claim)
                fresh = False
            else:
                self._take(claim)
                return lambda: self._release(claim)

    def headers(self, key: Key) -> dict[str, str]:
        meters = {}
        if limit := key.limits.requests_per_minute:
            load = self._ledger.total_load(key.id)
            meters["requests"] = limit, load.started.total(), _seconds_until_below(load, 1)
        if limit := key.limits.tokens_per_day:
            meters["tokens"] = limit, self._ledger.tokens_today(key.id), _seconds_until_midnight()
        return {
            f"x-ratelimit-{field}-{unit}": str(value)
            for unit, (limit, used, reset) in meters.items()
            for field, value in (
                ("limit", limit),
                ("remaining", max(0, limit - used)),
                ("reset", f"{reset}s"),
            )
        }

    def _refusal(self, claim: _Claim) -> Failure | None:
        limits, ledger = claim.limits, self._ledger
        if limits.tokens_per_day and ledger.tokens_today(claim.key_id) >= limits.tokens_per_day:
            return _limited("tokens_per_day", limits.tokens_per_day, _seconds_until_midnight())
        views = [(ledger.total_load(claim.key_id), 1)]
        if (
            not self._control.reachable
        ):  # the others' counts are going stale, so each keeps to an equal share
            views.append((ledger.own_load(claim.key_id), ledger.ingresses))
        for load, sharers in views:
            if (rate := limits.requests_per_minute) and load.started.total() * sharers >= rate:
                return _limited(
                    "requests_per_minute",
                    rate,
                    _seconds_until_below(load, math.ceil(rate / sharers)),
                )
            if limits.max_concurrent and load.active * sharers >= limits.max_concurrent:
                if claim.key_id == ALL_KEYS:
                    return _full(limits.max_concurrent).failure
                return _limited("max_concurrent", limits.max_concurrent, 1)
        return None

    def _tokens_reserved(self, claim: _Claim) -> bool:
        limit, ledger = claim.limits.tokens_per_day, self._ledger
        if not limit:
            return False
        load = (
            ledger.total_load(claim.key_id)
            if self._control.reachable
            else ledger.own_load(claim.key_id)
        )
        return ledger.tokens_today(claim.key_id) + load.reserved_tokens >= limit

    def _allowance_spent(self, claim: _Claim) -> bool:
        requests, tokens = (
            self._ledger.unsynced_requests[claim.key_id],
            self._ledger.unsynced_tokens[claim.key_id],
        )
        limits, share = claim.limits, _SLACK / self._ledger.ingresses
        counted = (
            (requests, limits.requests_per_minute),
            (requests, limits.max_concurrent),
            (tokens, limits.tokens_per_day),
        )
        return any(limit and amount > limit * share for amount, limit in counted)

    async def _wait_for_reservations(self, claim: _Claim) -> None:
        """Running requests could use up the day's tokens, but seldom do. Wait and see."""
        if self._waiting[claim.key_id] >= _MOST_WAITING:
            message = "This key's running requests could use up its tokens_per_day, and too many more are waiting."
            raise RequestError(
                Failure(429, message, "rate_limit_exceeded", "tokens_per_day", retry_after_s=1)
            )
        await self._wait_as(claim.key_id)

    async def _wait_as(self, key_id: str) -> None:
        self._waiting[key_id] += 1
        try:
            await asyncio.sleep(_POLL_S)
        finally:
            self._waiting[key_id] -= 1

    def _take(self, claim: _Claim) -> None:
        load = self._ledger.loads[claim.key_id]
        load.active += claim.requests
        load.reserved_tokens += claim.tokens
        if claim.limits.requests_per_minute:
            load.started[int(time.time())] += 1
        self._ledger.unsynced_requests[claim.key_id] += claim.requests
        self._ledger.unsynced_tokens[claim.key_id] += claim.tokens
        self._tell_others()

    def _release(self, claim: _Claim) -> None:
        load = self._ledger.loads[claim.key_id]
        load.active -= claim.requests
        load.reserved_tokens -= claim.tokens
        self._tell_others()

    def _tell_others(self) -> None:
        if self._ledger.ingresses > 1:
            self._control.hurry()


def _is_limited(limits: KeyLimits) -> bool:
    return bool(limits.requests_per_minute or limits.tokens_per_day or limits.max_concurrent)


def _full(cap: int) -> RequestError:
    return overloaded(f"The server is at its limit of {cap} requests.")


def _limited(name: str, limit: int, retry_after_s: int) -> Failure:
    message = f"This key has reached its {name} limit of {limit}."
    return Failure(429, message, "rate_limit_exceeded", name, max(1, retry_after_s))


def _seconds_until_below(load: KeyLoad, limit: int) -> int:
    """Until fewer than `limit` of the requests are within the window."""
    count, wait = load.started.total(), 0
    for second in sorted(load.started):
        if count < limit:
            break
        count, wait = count - load.started[second], second + RATE_WINDOW_S + 1 - int(time.time())
    return wait


def _seconds_until_midnight() -> int:
    return _SECONDS_A_DAY - int(time.time()) % _SECONDS_A_DAY
