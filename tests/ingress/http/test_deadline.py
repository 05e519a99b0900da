"""A request's waits end at its deadline, or when it is aborted, and at no other time."""

import asyncio
import time

import pytest

from deployments.contracts.failures import HALTED, RequestError
from deployments.ingress.http import deadline as deadline_module
from deployments.ingress.http.deadline import BoundedWait, Deadline

pytestmark = pytest.mark.anyio

AN_HOUR = 3600


async def wait_for_ever(deadline):
    async with BoundedWait(deadline):
        await asyncio.Event().wait()


async def test_a_deadline_beyond_the_first_timer_still_ends_the_wait(monkeypatch):
    monkeypatch.setattr(deadline_module, "_LONGEST_TIMER_S", 0.001)
    started = time.monotonic()
    with pytest.raises(RequestError) as raised:
        await wait_for_ever(Deadline(started, 0.02))
    assert time.monotonic() >= started + 0.02
    assert (raised.value.failure.status, raised.value.failure.code) == (504, "deadline_exceeded")


async def test_a_deadline_that_passes_between_two_waits_ends_the_second():
    deadline = Deadline(time.monotonic(), 0.001)
    async with BoundedWait(deadline):
        pass
    await asyncio.sleep(0.01)
    with pytest.raises(RequestError, match="deadline_exceeded"):
        await wait_for_ever(deadline)


async def test_a_stream_whose_every_wait_is_short_still_meets_its_deadline():
    deadline = Deadline(time.monotonic() - 2, 1)

    async def read_chunks():
        for _ in range(100):
            chunk = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(chunk.set_result, None)
            async with BoundedWait(deadline):
                await chunk

    with pytest.raises(RequestError, match="deadline_exceeded"):
        await read_chunks()


async def test_an_abort_ends_nested_waits_and_all_later_ones():
    deadline = Deadline(time.monotonic(), AN_HOUR)
    asyncio.get_running_loop().call_soon(deadline.abort, HALTED)
    for _ in range(2):
        with pytest.raises(RequestError) as raised:
            async with BoundedWait(deadline):
                await wait_for_ever(deadline)
        assert raised.value.failure == HALTED
    assert not asyncio.current_task().cancelling()


async def test_a_client_that_leaves_during_an_abort_still_cancels_its_request():
    deadline = Deadline(time.monotonic(), AN_HOUR)
    request = asyncio.create_task(wait_for_ever(deadline))
    await asyncio.sleep(0)
    deadline.abort(HALTED)
    request.cancel()
    await asyncio.wait([request])
    assert request.cancelled()
