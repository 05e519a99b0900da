"""Holds each key to its limits across all ingresses.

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
from typing import NamedTuple, Protocol

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.keys import Key
from deployments.contracts.usage import ALL_KEYS, RATE_WINDOW_S, KeyLoad
from deployments.ingress.access.ledger import Ledger
from deployments.shares import Shares

_ALLOWED_OVERSHOOT = 0.1
_SECONDS_A_DAY = 86400
_POLL_S = 0.1
# How long a key that is below its fair share waits for a place on a full server.
_PLACE_WAIT_S = 5
_MOST_WAITING_REQUESTS = 256


class ControlSync(Protocol):
    """What the limiter needs of `ControlClient`."""

    reachable: bool

    def hurry(self) -> None: ...

    async def refresh(self) -> None: ...


class _Claim(NamedTuple):
    """What one request asks of its key's limits."""

    key_id: str
    limits: KeyLimits
    tokens: int
    """The most that the request can be billed. They stay reserved until it ends."""
    requests: int


class Limiter:
    """Admits or refuses requests under a key's limits and under `max_concurrent_requests`."""

    def __init__(self, ledger: Ledger, control: ControlSync, max_concurrent: int | None) -> None:
        self._ledger = ledger
        self._control = control
        self._waiting: Counter[str] = Counter()
        # The server's own cap is counted as the limit of one more key, which all requests share.
        self._server = Key(ALL_KEYS, "server", False, KeyLimits(max_concurrent=max_concurrent))
        self._server_shares = Shares()

    async def admit(self, key: Key, most_tokens: int, counts: bool = True) -> Callable[[], None]:
        """Raises a 429, or returns the function to call when the request ends.

        Without `counts`, only tokens are reserved: a batched request counts once for all its items.
        """
        if not _has_limits(key.limits):
            return lambda: None
        claim = _Claim(key.id, key.limits, most_tokens, requests=int(counts))
        just_synced = False
        while True:
            others_count_too = self._ledger.ingresses > 1 and self._control.reachable
            refusal = self._refusal(claim)
            if refusal and (just_synced or not others_count_too):
                raise RequestError(refusal)
            if refusal or (others_count_too and self._allowance_spent(claim)):
                await self._control.refresh()
                just_synced = True
            elif self._remaining_tokens_are_reserved(claim):
                await self._wait_for_reservations(claim)
                just_synced = False
            else:
                self._take(claim)
                return lambda: self._release(claim)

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
                cleanup.callback(await self.admit(self._server, most_tokens=0))
                return
            except RequestError:
                if not may_wait or time.monotonic() > give_up_at:
                    raise
            await self._wait_a_moment(ALL_KEYS)

    def headers(self, key: Key) -> dict[str, str]:
        """OpenAI's x-ratelimit headers, for the limits that the key has."""
        headers: dict[str, str] = {}
        if rate := key.limits.requests_per_minute:
            load = self._ledger.total_load(key.id)
            reset_s = _seconds_until_fewer_than(1, load)
            headers |= _limit_headers("requests", rate, load.started.total(), reset_s)
        if daily := key.limits.tokens_per_day:
            used = self._ledger.tokens_today(key.id)
            headers |= _limit_headers("tokens", daily, used, _seconds_until_midnight())
        return headers

    def _refusal(self, claim: _Claim) -> Failure | None:
        """The limit that the key has reached, if any."""
        daily = claim.limits.tokens_per_day
        if daily and self._ledger.tokens_today(claim.key_id) >= daily:
            return _limit_reached("tokens_per_day", daily, _seconds_until_midnight())
        refusal = _load_refusal(claim, self._ledger.total_load(claim.key_id), sharers=1)
        if refusal is None and not self._control.reachable:
            # The other ingresses' counts are going stale, so each keeps to an equal share.
            own_load = self._ledger.own_load(claim.key_id)
            return _load_refusal(claim, own_load, sharers=self._ledger.ingresses)
        return refusal

    def _remaining_tokens_are_reserved(self, claim: _Claim) -> bool:
        """Whether the key's running requests could use up all that is left of today's tokens."""
        daily = claim.limits.tokens_per_day
        if not daily:
            return False
        if self._control.reachable:
            load = self._ledger.total_load(claim.key_id)
        else:
            load = self._ledger.own_load(claim.key_id)
        return self._ledger.tokens_today(claim.key_id) + load.reserved_tokens >= daily

    def _allowance_spent(self, claim: _Claim) -> bool:
        """Whether this ingress has admitted all that it may without telling the others."""
        requests = self._ledger.unsynced_requests[claim.key_id]
        tokens = self._ledger.unsynced_tokens[claim.key_id]
        share = _ALLOWED_OVERSHOOT / self._ledger.ingresses
        admitted_and_limit = (
            (requests, claim.limits.requests_per_minute),
            (requests, claim.limits.max_concurrent),
            (tokens, claim.limits.tokens_per_day),
        )
        return any(limit and admitted > limit * share for admitted, limit in admitted_and_limit)

    async def _wait_for_reservations(self, claim: _Claim) -> None:
        """Requests seldom use all the tokens that they reserve, so a new one waits for them."""
        if self._waiting[claim.key_id] >= _MOST_WAITING_REQUESTS:
            message = (
                "This key's running requests could use up its tokens_per_day, "
                "and too many more are waiting."
            )
            failure = Failure(429, message, "rate_limit_exceeded", "tokens_per_day", 1)
            raise RequestError(failure)
        await self._wait_a_moment(claim.key_id)

    async def _wait_a_moment(self, key_id: str) -> None:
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
        self._tell_other_ingresses()

    def _release(self, claim: _Claim) -> None:
        load = self._ledger.loads[claim.key_id]
        load.active -= claim.requests
        load.reserved_tokens -= claim.tokens
        self._tell_other_ingresses()

    def _tell_other_ingresses(self) -> None:
        if self._ledger.ingresses > 1:
            self._control.hurry()


def for_part_of_batch(limits: KeyLimits) -> KeyLimits:
    """The limits on one item of a batch. The whole request has passed the limits on requests."""
    return limits.model_copy(update={"requests_per_minute": None, "max_concurrent": None})


def reserves_tokens(limits: KeyLimits) -> bool:
    """Whether `admit` needs to know the most tokens that a request can use."""
    return limits.tokens_per_day is not None


def _has_limits(limits: KeyLimits) -> bool:
    # The list of models is not an amount, and is applied where a model's name is resolved.
    return any(limit for name, limit in vars(limits).items() if name != "models")


def _load_refusal(claim: _Claim, load: KeyLoad, sharers: int) -> Failure | None:
    """Checks the rate and the concurrency, with each limit divided among `sharers` ingresses."""
    rate = claim.limits.requests_per_minute
    if rate and load.started.total() * sharers >= rate:
        retry_after_s = _seconds_until_fewer_than(math.ceil(rate / sharers), load)
        return _limit_reached("requests_per_minute", rate, retry_after_s)
    concurrent = claim.limits.max_concurrent
    if concurrent and load.active * sharers >= concurrent:
        if claim.key_id == ALL_KEYS:
            return _server_full(concurrent).failure
        return _limit_reached("max_concurrent", concurrent, retry_after_s=1)
    return None


def _server_full(cap: int) -> RequestError:
    return overloaded(f"The server is at its limit of {cap} requests.")


def _limit_reached(name: str, limit: int, retry_after_s: int) -> Failure:
    message = f"This key has reached its {name} limit of {limit}."
    return Failure(429, message, "rate_limit_exceeded", name, max(1, retry_after_s))


def _limit_headers(unit: str, limit: int, used: int, reset_s: int) -> dict[str, str]:
    return {
        f"x-ratelimit-limit-{unit}": str(limit),
        f"x-ratelimit-remaining-{unit}": str(max(0, limit - used)),
        f"x-ratelimit-reset-{unit}": f"{reset_s}s",
    }


def _seconds_until_fewer_than(count: int, load: KeyLoad) -> int:
    """How long until fewer than `count` of the load's requests lie within the last minute."""
    remaining = load.started.total()
    wait_s = 0
    for second in sorted(load.started):
        if remaining < count:
            break
        remaining -= load.started[second]
        wait_s = second + RATE_WINDOW_S + 1 - int(time.time())
    return wait_s


def _seconds_until_midnight() -> int:
    return _SECONDS_A_DAY - int(time.time()) % _SECONDS_A_DAY
