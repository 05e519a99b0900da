"""Decides which adapters have the runner's slots, and makes requests wait for theirs."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Tenant
from deployments.engine.sequence import LoadedAdapter

_CHECKS_AT_ONCE = 4

_Result = TypeVar("_Result")


class NoRoomError(RequestError):
    """An adapter does not fit in the memory that the loaded ones leave."""


class Loader(Protocol):
    """The slow work, which the pool does in threads of its own. loader.py has the real one."""

    def check(self, adapter: Adapter) -> str: ...

    def load(self, adapter: Adapter, slot: int) -> int: ...

    def unload(self, slot: int) -> None: ...


@dataclass(eq=False)
class _Slot:
    number: int
    version: str | None = None
    """The adapter that it holds or is loading."""
    size: int | None = None
    """In bytes, once the adapter is loaded."""
    loading: "Future[None]" = field(default_factory=Future)
    users: int = 0
    """The requests that have been given the slot, and its load while that runs."""
    last_used: int = 0
    give_way: set[Callable[[], None]] = field(default_factory=set)
    """For each user of low priority, the function that makes it leave."""


@dataclass(eq=False)
class _Claim:
    """A request that waits for a slot."""

    adapter: Adapter
    tenant: Tenant
    turn: float
    granted: "Future[_Slot]" = field(default_factory=Future)


class AdapterPool:
    """Keeps the adapters that were used last, and never evicts one that is in use.

    When every slot is in use, a request for another adapter reserves the slot that was given out
    longest ago. Later requests for that slot's adapter wait behind it, so the slot does come free.
    Adapters are told apart by version alone. Any thread may call the methods.
    """

    def __init__(self, loader: Loader, slots: int) -> None:
        self._loader = loader
        self._slots = [_Slot(number) for number in range(slots)]
        self._waiting: list[_Claim] = []
        self._checks: dict[Adapter, Future[str]] = {}
        self._known_good: set[str | None] = set()
        """The versions whose last load worked. To check one again would read its files twice."""
        self._clock = itertools.count(1)
        self._lock = threading.RLock()
        self._checkers = ThreadPoolExecutor(_CHECKS_AT_ONCE, "adapter-check")
        # One load at a time, as each takes turns at the GIL away from the engine.
        self._loaders = ThreadPoolExecutor(1, "adapter-load")

    @property
    def versions(self) -> tuple[str, ...]:
        """The adapters that are in memory."""
        with self._lock:
            loaded = [slot for slot in self._slots if slot.size is not None]
            return tuple(slot.version for slot in loaded if slot.version)

    @property
    def bytes_used(self) -> int:
        return sum(slot.size or 0 for slot in self._slots)

    async def acquire(self, adapter: Adapter, tenant: Tenant) -> LoadedAdapter:
        """Returns once the adapter is in a slot, where it stays until `release`.

        Raises what the loader raises. A call that fails or is cancelled needs no release.
        """
        version = adapter.version
        if version is None or not (version in self._known_good or self._slot_of(version)):
            # This comes first, so that a bad adapter or a slow download takes nobody's slot.
            version = await _wait_for(self._check(adapter))
        claim = self._claim(replace(adapter, version=version), tenant)
        try:
            slot = await _wait_for(claim.granted)
            await _wait_for(slot.loading)
        except BaseException:
            self._withdraw(claim)
            raise
        return LoadedAdapter(version, slot.number)

    def release(self, adapter: LoadedAdapter) -> None:
        """Call this only when the engine can run no more steps with the adapter for the request."""
        self._leave(self._slots[adapter.slot])

    @contextlib.contextmanager
    def giving_way(self, adapter: LoadedAdapter, leave: Callable[[], None]) -> Iterator[None]:
        """Within the block, calls `leave` when a live request waits for the adapter's slot."""
        slot = self._slots[adapter.slot]
        with self._lock:
            slot.give_way.add(leave)
            self._give_out_slots()
        try:
            yield
        finally:
            with self._lock:
                slot.give_way.remove(leave)

    def _slot_of(self, version: str | None) -> _Slot | None:
        return next((slot for slot in self._slots if slot.version == version), None)

    def _check(self, adapter: Adapter) -> "Future[str]":
        """Requests for one version share a check. Without a version, the files may be new."""
        with self._lock:
            self._checks = {key: check for key, check in self._checks.items() if not check.done()}
            if adapter.version is None or adapter not in self._checks:
                self._checks[adapter] = self._checkers.submit(self._loader.check, adapter)
            return self._checks[adapter]

    def _claim(self, adapter: Adapter, tenant: Tenant) -> _Claim:
        """Queues a request behind its tenant's own, so that tenants take turns by their weights."""
        with self._lock:
            is_low = tenant.is_low_priority
            peers = (claim for claim in self._waiting if claim.tenant.is_low_priority == is_low)
            first_turn = next((claim.turn for claim in peers), 0)
            own_turns = (claim.turn for claim in self._waiting if claim.tenant == tenant)
            claim = _Claim(adapter, tenant, max(own_turns, default=first_turn) + 1 / tenant.weight)
            self._waiting.append(claim)
            self._waiting.sort(key=lambda each: (each.tenant.is_low_priority, each.turn))
            self._give_out_slots()
            return claim

    def _withdraw(self, claim: _Claim) -> None:
        with self._lock:
            if claim.granted.done():
                self._leave(claim.granted.result())
            else:
                self._waiting.remove(claim)
                self._give_out_slots()

    def _leave(self, slot: _Slot) -> None:
        with self._lock:
            slot.users -= 1
            if not slot.users:
                slot.last_used = next(self._clock)
                self._give_out_slots()

    def _give_out_slots(self) -> None:
        """Goes through the queue in turn, and serves each request that can be served."""
        reserved: dict[str | None, _Slot] = {}
        for claim in self._waiting:
            version = claim.adapter.version
            if claim.granted.done() or version in reserved:
                continue
            open_slots = [slot for slot in self._slots if slot not in reserved.values()]
            if not open_slots:
                break
            if holder := self._slot_of(version):
                if holder in open_slots:
                    self._grant(claim, holder)
                continue
            slot = min(open_slots, key=_eviction_order)
            if slot.users:
                reserved[version] = slot
                if not claim.tenant.is_low_priority:
                    for leave in slot.give_way:
                        leave()
            else:
                self._start_loading(claim.adapter, slot)
        self._waiting = [claim for claim in self._waiting if not claim.granted.done()]

    def _grant(self, claim: _Claim, slot: _Slot) -> None:
        slot.users += 1
        slot.last_used = next(self._clock)
        claim.granted.set_result(slot)

    def _start_loading(self, adapter: Adapter, slot: _Slot) -> None:
        """Gives the slot to every request that waits for this adapter, so that it loads once."""
        slot.version = adapter.version
        slot.size = None
        slot.users = 1
        slot.loading = self._loaders.submit(self._load, adapter, slot)
        for claim in self._waiting:
            if claim.adapter.version == adapter.version and not claim.granted.done():
                self._grant(claim, slot)

    def _load(self, adapter: Adapter, slot: _Slot) -> None:
        try:
            slot.size = self._load_making_room(adapter, slot)
            self._known_good.add(adapter.version)
        except BaseException:
            with self._lock:
                self._known_good.discard(adapter.version)
                slot.version = None
            raise
        finally:
            self._leave(slot)

    def _load_making_room(self, adapter: Adapter, slot: _Slot) -> int:
        """With large adapters, memory runs out before the slots do."""
        while True:
            try:
                return self._loader.load(adapter, slot.number)
            except NoRoomError:
                if not self._evict_an_idle_adapter():
                    raise

    def _evict_an_idle_adapter(self) -> bool:
        with self._lock:
            idle = [slot for slot in self._slots if slot.version and not slot.users]
            if not idle:
                return False
            slot = min(idle, key=_eviction_order)
            slot.version = None
            slot.size = None
        # A new load of this slot waits for the same thread, so it cannot come first.
        self._loader.unload(slot.number)
        return True


def _eviction_order(slot: _Slot) -> tuple[bool, bool, bool, int]:
    """Empty slots, then idle ones, then those with no live user. The least recently used first."""
    has_live_users = slot.users > len(slot.give_way)
    return has_live_users, slot.users > 0, slot.version is not None, slot.last_used


async def _wait_for(future: "Future[_Result]") -> _Result:
    """Cancelling the wait leaves the future alone, as other requests may share it."""
    if future.done():
        return future.result()
    return await asyncio.shield(asyncio.wrap_future(future))
