"""Both ends of the channels, while replicas start, drain, hang and die."""

import asyncio
import pickle
import selectors

import pytest
from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import CallBatch, CallOptions, NewCall
from deployments.contracts.failures import REPLICA_LOST, REPLICA_UNFIT
from deployments.contracts.requests import Tenant
from deployments.ingress.dispatch.channel import Channel
from deployments.ingress.dispatch.ranking import Affinity
from deployments.ingress.dispatch.replicas import Replicas
from deployments.model.channels import Channels
from deployments.shares import Shares
from tests.support.channels import FakeHandle, until_sent

pytestmark = pytest.mark.anyio

STALL_TIMEOUT_S = 30
LONGEST_TEST_S = 600


class SkippingSelector(selectors.DefaultSelector):
    """Moves its own clock on to the loop's next timer, in place of waiting for it."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None and self.now < LONGEST_TEST_S, "the test hangs"
        self.now += timeout
        return super().select(0)


def simulated_time_loop():
    """Its time passes only while nothing can run, so the machine's speed changes no result."""
    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": simulated_time_loop}


class Panic(BaseException):
    """Like a panic in a Rust library, it is not an Exception."""


ERRORS = {"bad": ValueError, "panic": Panic, "cancelled inside": asyncio.CancelledError}


class Echo:
    """Answers each call with its argument, and again once `go_on` is set."""

    def __init__(self):
        self.go_on = asyncio.Event()
        self.running = set()

    async def __call__(self, options, call):
        (name,) = call.arguments
        if name in ERRORS:
            raise ERRORS[name]
        self.running.add(name)
        try:
            yield name
            await self.go_on.wait()
            yield f"{name} again"
        finally:
            self.running.remove(name)


async def until(check):
    async with asyncio.timeout(STALL_TIMEOUT_S / 2):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def connect(*names, serve=None):
    handle = FakeHandle()
    echo = Echo()
    for name in names:
        handle.add_replica(name, serve or echo)
    replicas = Replicas(handle, "ingress", STALL_TIMEOUT_S)
    assert await replicas.wait_for_replica()
    await until_sent()
    return handle, replicas, echo


def start(replicas, name):
    channel = replicas.choose(Affinity())
    return channel.start_call(CallOptions(), Call(ServiceCalls.generate, name))


async def test_many_calls_share_one_batch_up_and_each_gets_its_own_events():
    handle, replicas, echo = await connect("a")
    streams = [start(replicas, number) for number in range(100)]
    assert [await stream.next() for stream in streams] == list(range(100))
    assert handle.replicas["a"].batches_taken == 1
    echo.go_on.set()
    assert [await stream.next() for stream in streams] == [f"{n} again" for n in range(100)]
    await until(lambda: replicas.choose(Affinity()).load == 0)


@pytest.mark.parametrize("error", ERRORS)
async def test_a_cancelled_call_stops_and_a_failed_one_leaves_the_others_alone(error):
    _, replicas, echo = await connect("a")
    kept, cancelled, bad, unsent = [start(replicas, name) for name in ("kept", "gone", error, "x")]
    unsent.cancel()
    assert (await bad.next()).code == "internal_error"
    assert echo.running == {"kept", "gone"}
    cancelled.cancel()
    await until(lambda: echo.running == {"kept"})
    echo.go_on.set()
    assert [await kept.next(), await kept.next()] == ["kept", "kept again"]


async def test_a_draining_replica_finishes_its_calls_gets_no_more_and_is_then_let_go():
    handle, replicas, echo = await connect("old")
    running = start(replicas, "running")
    await running.next()
    handle.stop_routing_to("old")
    too_late = start(replicas, "too late")
    assert await too_late.next() == REPLICA_UNFIT
    assert replicas.choose(Affinity()) is None
    echo.go_on.set()
    assert await running.next() == "running again"
    await until(lambda: not handle.replicas["old"].streams)


async def test_a_draining_replica_stops_the_calls_that_are_cancelled_or_handed_back():
    handle, replicas, echo = await connect("old")
    replica = handle.replicas["old"]
    kept, cancelled = start(replicas, "kept"), start(replicas, "cancelled")
    await kept.next()
    replica.thawed.clear()
    on_its_way = start(replicas, "on its way")
    await until_sent()
    handle.stop_routing_to("old")
    assert await on_its_way.next() == REPLICA_UNFIT
    replica.thawed.set()
    cancelled.cancel()
    await asyncio.sleep(1)
    assert echo.running == {"kept"}


@pytest.mark.parametrize(("running", "waits"), [(1, False), (20, True)])
async def test_only_a_busy_replicas_next_calls_gather_for_a_moment(running, waits):
    _, replicas, _ = await connect("a")
    earlier = [start(replicas, number) for number in range(running)]
    await earlier[0].next()
    clock = asyncio.get_running_loop().time
    began = clock()
    assert await start(replicas, "next").next() == "next"
    assert (clock() > began) == waits


async def test_a_cancelled_call_frees_its_place_before_the_next_call_of_its_batch_starts():
    shares = Shares()

    async def serve(options, call):
        with shares.place(Tenant()):
            yield shares.total
            await asyncio.Event().wait()

    _, replicas, _ = await connect("a", serve=serve)
    first = start(replicas, "first")
    assert await first.next() == 1
    first.cancel()
    assert await start(replicas, "second").next() == 1


async def test_only_calls_that_were_sent_to_a_dead_replica_count_as_lost_with_it():
    handle, replicas, _ = await connect("a")
    replica = handle.replicas["a"]
    replica.thawed.clear()
    sent = start(replicas, "sent")
    await until_sent()
    unsent = start(replicas, "unsent")
    replica.break_channels(RayActorError())
    assert [await sent.next(), await unsent.next()] == [REPLICA_LOST, REPLICA_UNFIT]


@pytest.mark.parametrize("fault", ["frozen", "stuck"])
async def test_a_replica_that_hangs_loses_its_calls_and_gets_more_once_it_works_again(fault):
    handle, replicas, echo = await connect("a")
    replica = handle.replicas["a"]
    stream = start(replicas, "first")
    await stream.next()
    if fault == "frozen":
        replica.thawed.clear()
    else:
        replica.is_working = False
    assert await stream.next() == REPLICA_LOST
    await until(lambda: not echo.running)
    assert replicas.choose(Affinity()) is None

    replica.thawed.set()
    replica.is_working = True
    assert await replicas.wait_for_replica()
    assert await start(replicas, "second").next() == "second"


async def test_heartbeats_keep_a_call_that_has_no_output_for_longer_than_the_stall_timeout():
    _, replicas, echo = await connect("a")
    stream = start(replicas, "slow")
    await stream.next()
    await asyncio.sleep(3 * STALL_TIMEOUT_S)
    echo.go_on.set()
    assert await stream.next() == "slow again"


async def test_a_replica_that_takes_no_new_calls_keeps_those_that_still_give_output():
    async def serve(options, call):
        for number in range(3 * STALL_TIMEOUT_S):
            yield number
            await asyncio.sleep(1)

    handle, replicas, _ = await connect("a", serve=serve)
    stream = start(replicas, "long")
    handle.replicas["a"].is_working = False
    for number in range(3 * STALL_TIMEOUT_S):
        assert await stream.next() == number


async def test_a_silent_replica_is_passed_over_before_it_counts_as_stalled():
    handle, replicas, _ = await connect("silent", "busy")
    handle.replicas["silent"].thawed.clear()
    for number in range(10):
        start(replicas, number)
    await until(lambda: {replicas.choose(Affinity()).replica for _ in range(30)} == {"busy"})


async def test_the_calls_of_other_ingresses_count_towards_a_replicas_load():
    handle, replicas, _ = await connect("a")
    await start(replicas, "mine").next()
    other = Replicas(handle, "other ingress", STALL_TIMEOUT_S)
    await other.wait_for_replica()
    assert other.choose(Affinity()).load == 1


async def test_a_replica_hands_back_the_calls_of_an_ingress_that_control_has_lost():
    handle, replicas, echo = await connect("a")
    stream = start(replicas, "orphan")
    await stream.next()
    handle.replicas["a"].channels.note_lost({"ingress": 0})
    assert await stream.next() == REPLICA_UNFIT
    await until(lambda: not echo.running)


async def test_nothing_is_left_waiting_in_serve_once_no_request_waits():
    handle = FakeHandle()
    replicas = Replicas(handle, "ingress", STALL_TIMEOUT_S)
    waits = [asyncio.create_task(replicas.wait_for_replica()) for _ in range(3)]
    await until(lambda: handle.held_calls == 1)
    for wait in waits:
        wait.cancel()
    await until(lambda: handle.held_calls == 0)
    handle.unavailable = DeploymentUnavailableError("model")
    assert not await replicas.wait_for_replica()


async def test_a_batch_that_serve_sends_twice_runs_once():
    started = []

    async def serve(options, call):
        started.append(call)
        yield "done"

    channels = Channels(serve, lambda: True)
    batches = channels.open("ingress", "channel")
    await anext(batches)
    batch = pickle.dumps(CallBatch([NewCall(0, CallOptions(), pickle.dumps("call"))], []))
    for _ in range(2):
        channels.submit("channel", batch)
        await until_sent()
    await batches.aclose()
    assert started == ["call"]


@pytest.mark.parametrize("from_another_ingress", [False, True])
async def test_low_priority_calls_make_a_replica_busy_only_for_their_own_kind(from_another_ingress):
    handle, replicas, _ = await connect("a", "b")
    live = replicas.choose(Affinity())
    live.start_call(CallOptions(), Call(ServiceCalls.generate, "live"))
    filled = replicas.choose(Affinity())
    sender = filled
    if from_another_ingress:
        sender = Channel(handle, filled.replica, STALL_TIMEOUT_S, on_ready=lambda: None)
        replicas._start(sender.run("another ingress"))
        await until(lambda: sender.is_ready)
    low = CallOptions(is_low_priority=True)
    lines = [sender.start_call(low, Call(ServiceCalls.generate, number)) for number in range(9)]
    await until(lambda: filled.load == 9)
    assert replicas.choose(Affinity()) is filled
    assert replicas.choose(Affinity(), is_low_priority=True) is live
    for line in lines:
        line.cancel()
    await until(lambda: (filled.load, filled.live_load) == (0, 0))
