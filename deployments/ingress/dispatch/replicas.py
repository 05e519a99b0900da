"""One model's replicas as an ingress sees them: it keeps a channel open to each."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine
from typing import Any

from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments.contracts.actors import ReplicaCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import Destination, RoutingStats
from deployments.contracts.reports import ModelStatus
from deployments.ingress.dispatch.channel import Channel
from deployments.ingress.dispatch.ranking import Affinity, Ranking

logger = logging.getLogger(__name__)

_REOPEN_PAUSE_S = 0.5
_WAIT_FOR_OTHER_CHANNELS_S = 0.25


class Replicas:
    """Follows the replicas that Serve routes to, so scaling and draining stay Serve's decisions."""

    def __init__(self, handle: DeploymentHandle[Any], ingress: str, stall_timeout_s: float) -> None:
        self.handle = handle
        self._ingress = ingress
        self._stall_timeout_s = stall_timeout_s
        self._loop = asyncio.get_running_loop()
        self._ranking = Ranking()
        self._channels: dict[str, Channel] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[asyncio.Future[bool], None] = {}
        """The keys keep their order, so requests go on in the order in which they came."""
        self._lookup: asyncio.Task[None] | None = None
        self._is_closed = False

    def follow(self, status: ModelStatus) -> None:
        """Takes what Control knows that bears on the choice of a replica."""
        self._ranking.slack = status.routing_slack
        self._ranking.held_adapters = status.held_adapters

    def close(self) -> None:
        """Retires the channels, and opens no more.

        A model that is removed and added again can get the same router, which has one watcher.
        Channels that no longer heard from it would hold up drains and wake the model for ever.
        """
        self._adopt({})
        self._is_closed = True

    def choose(self, affinity: Affinity, is_low_priority: bool = False) -> Channel | None:
        """The channel for a call, or None if no replica is ready for one."""
        ready = [channel for channel in self._channels.values() if channel.is_ready]
        if not ready:
            return None
        trusted = [channel for channel in ready if not channel.is_suspect]
        # A live call displaces those of low priority, so they do not make a replica busy for it.
        loads = {
            channel.replica: channel.load if is_low_priority else channel.live_load
            for channel in trusted or ready
        }
        return self._channels[self._ranking.choose(loads, affinity)]

    async def open_channels(self) -> None:
        """Starts to follow Serve's replicas, unless a request has done so already."""
        if not self._channels:
            await self.wait_for_replica()

    async def wait_for_replica(self) -> bool:
        """Waits until `choose` is worth another try. False means that Serve gave the model up."""
        is_ready: asyncio.Future[bool] = self._loop.create_future()
        self._waiting[is_ready] = None
        if self._lookup is None or self._lookup.done():
            self._lookup = self._start(self._look_up())
        try:
            return await is_ready
        finally:
            del self._waiting[is_ready]
            if not self._waiting:
                # A call that was left waiting in Serve would start a replica of a sleeping model.
                self._lookup.cancel()
                self._lookup = None

    async def _look_up(self) -> None:
        """Makes a call that goes nowhere, as only a call can reach the router (see router.py)."""
        destination = Destination(replica=None, watcher=self._adopt_soon)
        while True:
            response = Call(ReplicaCalls.submit, destination, "", b"").send_to(self.handle)
            try:
                await response
            except DeploymentUnavailableError:
                self._end_waits(is_ready=False)
                return
            except Exception as error:
                # Serve also raises its own error when the task that awaits a call is cancelled.
                task = asyncio.current_task()
                if task and task.cancelling():
                    return
                logger.warning("Serve could not list a model's replicas: %r", error)
            finally:
                response.cancel()
            await asyncio.sleep(_REOPEN_PAUSE_S)

    def _adopt_soon(self, running: dict[str, RoutingStats]) -> None:
        self._loop.call_soon_threadsafe(self._adopt, running)

    def _adopt(self, running: dict[str, RoutingStats]) -> None:
        if self._is_closed:
            return
        self._ranking.adopt(running)
        for gone in self._channels.keys() - running.keys():
            self._channels.pop(gone).retire()
        for new in running.keys() - self._channels.keys():
            self._open_channel(new)

    def _open_channel(self, replica: str) -> None:
        channel = Channel(self.handle, replica, self._stall_timeout_s, on_ready=self._note_ready)
        self._channels[replica] = channel
        self._start(self._run_channel(channel))

    async def _run_channel(self, channel: Channel) -> None:
        await channel.run(self._ingress)
        await asyncio.sleep(_REOPEN_PAUSE_S)
        if self._channels.get(channel.replica) is channel:
            self._open_channel(channel.replica)

    def _note_ready(self) -> None:
        if all(channel.is_ready for channel in self._channels.values()):
            self._end_waits(is_ready=True)
        else:
            # Otherwise all the waiting requests would go to the replica that answered first.
            self._loop.call_later(_WAIT_FOR_OTHER_CHANNELS_S, self._end_waits, True)

    def _end_waits(self, is_ready: bool) -> None:
        for waiter in self._waiting:
            if not waiter.done():
                waiter.set_result(is_ready)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Serve ties a call to the request in whose context variables it is made. It would cancel
        # the call with that request, and its router spins for ever on two calls of one request.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
