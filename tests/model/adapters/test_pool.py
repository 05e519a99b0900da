"""Who gets a slot, and when. The loader is a stand-in that only records its calls."""

import asyncio
import threading

import pytest

from deployments.contracts.adapters import Adapter
from deployments.contracts.requests import Tenant
from deployments.model.adapters.pool import AdapterPool, NoRoomError

pytestmark = pytest.mark.anyio


class Loader:
    def __init__(self):
        self.checked = []
        self.loaded = []
        self.filled = set()
        self.room = 16
        self.may_check = threading.Event()
        self.may_load = threading.Event()
        self.may_check.set()
        self.may_load.set()

    def check(self, adapter):
        self.may_check.wait()
        self.checked.append(adapter.name)
        if adapter.name == "bad":
            raise ValueError("bad files")
        return adapter.name

    def load(self, adapter, slot):
        self.may_load.wait()
        self.loaded.append(adapter.name)
        if adapter.name == "huge":
            raise MemoryError
        if len(self.filled - {slot}) >= self.room:
            raise NoRoomError(None)
        self.filled.add(slot)
        return 100

    def unload(self, slot):
        self.filled.remove(slot)


@pytest.fixture
def loader():
    loader = Loader()
    yield loader
    loader.may_check.set()
    loader.may_load.set()


def ask(pool, name, tenant="one"):
    adapter = Adapter(name, "source", version=name)
    return asyncio.create_task(pool.acquire(adapter, Tenant(tenant)))


async def use(pool, names):
    for name in names:
        pool.release(await ask(pool, name))


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


async def queued(pool, name, tenant="one"):
    """Asks for an adapter, and returns once the request is waiting for a slot."""
    before = len(pool._waiting)
    task = ask(pool, name, tenant)
    await until(lambda: len(pool._waiting) > before)
    return task


async def test_the_least_recently_used_adapter_is_evicted(loader):
    pool = AdapterPool(loader, slots=2)
    await use(pool, "abacab")
    assert (loader.loaded, loader.checked) == (list("abcb"), list("abc"))
    assert (sorted(pool.versions), pool.bytes_used) == (["a", "b"], 200)


async def test_an_adapter_in_use_stays_however_old(loader):
    pool = AdapterPool(loader, slots=2)
    await ask(pool, "a")
    await use(pool, "bcd")
    assert sorted(pool.versions) == ["a", "d"]


async def test_concurrent_requests_share_one_load_even_if_the_first_leaves(loader):
    pool = AdapterPool(loader, slots=2)
    loader.may_check.clear()
    first, *others = (ask(pool, "a") for _ in range(5))
    await asyncio.sleep(0)
    first.cancel()
    loader.may_check.set()
    assert len(set(await asyncio.gather(*others))) == 1
    assert loader.checked == loader.loaded == ["a"]


async def test_a_slow_load_holds_up_no_other_adapter_and_survives_its_request(loader):
    pool = AdapterPool(loader, slots=2)
    await use(pool, "a")
    loader.may_load.clear()
    slow = ask(pool, "b")
    await until(lambda: pool._slot_of("b"))
    await use(pool, "a")
    assert pool.versions == ("a",)
    slow.cancel()
    loader.may_load.set()
    await until(lambda: len(pool.versions) == 2)
    await asyncio.gather(ask(pool, "c"), ask(pool, "d"))
    assert sorted(pool.versions) == ["c", "d"]


async def test_steady_requests_for_a_loaded_adapter_do_not_starve_another(loader):
    pool = AdapterPool(loader, slots=1)
    running = await ask(pool, "a")
    other = await queued(pool, "b")
    later = await queued(pool, "a")
    pool.release(running)
    loaded = await other
    assert not later.done()
    pool.release(loaded)
    await later
    assert loader.loaded == list("aba")


async def test_a_cancelled_request_gives_up_its_reservation(loader):
    pool = AdapterPool(loader, slots=1)
    running = await ask(pool, "a")
    other = await queued(pool, "b")
    later = await queued(pool, "a")
    other.cancel()
    assert await later == running
    assert loader.loaded == ["a"]


async def test_one_tenants_backlog_does_not_keep_another_waiting(loader):
    pool = AdapterPool(loader, slots=1)
    running = await ask(pool, "a")
    tasks = [await queued(pool, name) for name in "bcde"]
    tasks.append(await queued(pool, "x", tenant="other"))
    pool.release(running)
    for task in asyncio.as_completed(tasks):
        pool.release(await task)
    assert loader.loaded == list("abcxde")


async def test_idle_adapters_make_way_when_memory_runs_out_before_the_slots(loader):
    pool = AdapterPool(loader, slots=8)
    loader.room = 2
    await use(pool, "aba")
    await ask(pool, "c")
    assert sorted(pool.versions) == ["a", "c"]
    await ask(pool, "a")
    with pytest.raises(NoRoomError):
        await ask(pool, "d")
    assert sorted(pool.versions) == ["a", "c"]


async def test_an_adapter_is_checked_again_after_a_failed_load(loader):
    pool = AdapterPool(loader, slots=1)
    await use(pool, "ab")
    loader.room = 0
    with pytest.raises(NoRoomError):
        await ask(pool, "a")
    loader.room = 1
    await use(pool, "a")
    assert loader.checked == list("aba")


async def test_a_bad_adapter_evicts_nothing_and_a_failed_load_frees_its_slot(loader):
    pool = AdapterPool(loader, slots=1)
    await use(pool, "a")
    with pytest.raises(ValueError, match="bad files"):
        await ask(pool, "bad")
    assert pool.versions == ("a",)
    for _ in range(2):
        with pytest.raises(MemoryError):
            await ask(pool, "huge")
    assert (pool.versions, pool.bytes_used) == ((), 0)
    await use(pool, "b")
    assert loader.loaded == ["a", "huge", "huge", "b"]


async def test_a_live_request_takes_its_slot_from_those_of_low_priority(loader):
    pool = AdapterPool(loader, slots=2)
    batch = Tenant("one", is_low_priority=True)
    await ask(pool, "live")
    held = await pool.acquire(Adapter("a", "source", version="a"), batch)
    asked_to_leave = threading.Event()
    with pool.giving_way(held, asked_to_leave.set):
        earlier = asyncio.create_task(pool.acquire(Adapter("b", "source", version="b"), batch))
        await until(lambda: pool._waiting)
        assert not asked_to_leave.is_set()
        live = await queued(pool, "c")
        assert asked_to_leave.is_set()
    pool.release(held)
    assert (await live).slot == held.slot
    assert not earlier.done()
    earlier.cancel()
