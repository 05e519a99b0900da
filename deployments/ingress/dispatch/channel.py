"""The ingress's end of one channel to a replica. contracts/channels.py describes channels."""

import asyncio
import contextlib
import itertools
import logging
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.contracts.actors import ReplicaCalls, ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import (
    END_OF_CALL,
    HEARTBEAT_INTERVAL_S,
    CallBatch,
    CallOptions,
    Destination,
    EventBatch,
    NewCall,
)
from deployments.contracts.failures import REPLICA_LOST, REPLICA_UNFIT

logger = logging.getLogger(__name__)

# A replica that has missed this many heartbeats gets new calls only if there is no other.
_MISSED_HEARTBEATS_UNTIL_SUSPECT = 4
# Sending a batch costs each side more CPU than a short request does. A replica with this many calls
# has work in hand, so its next calls gather for a moment.
_CALLS_OF_A_BUSY_REPLICA = 8
_BUSY_PAUSE_S = 0.01


class CallStream:
    """The events of one call. If the channel breaks, a `Failure` says so."""

    def __init__(self, on_cancel: Callable[[], None]) -> None:
        self.cancel = on_cancel
        """Stops the replica's work on the call. It does nothing once the call has ended."""
        self._unread: deque[Any] = deque()
        self._reader: asyncio.Future[None] | None = None

    async def next(self) -> Any:
        if not self._unread:
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        return self._unread.popleft()

    def put(self, event: Any) -> None:
        self._unread.append(event)
        if self._reader and not self._reader.done():
            self._reader.set_result(None)


class Channel:
    """Sends calls to one replica, and sorts the events that come back. It is used only once."""

    def __init__(
        self,
        handle: DeploymentHandle[Any],
        replica: str,
        stall_timeout_s: float,
        on_ready: Callable[[], None],
    ) -> None:
        self.replica = replica
        self.is_ready = False
        """Whether the replica has said that it works, and the channel takes new calls."""
        self._handle = handle
        self._stall_timeout_s = stall_timeout_s
        self._on_ready = on_ready
        self._id = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._streams: dict[int, CallStream] = {}
        self._low_priority: set[int] = set()
        """The numbers of the streams whose calls have low priority."""
        self._other_calls = 0
        self._other_low_priority_calls = 0
        self._unsent: dict[int, NewCall] = {}
        self._unsent_cancellations: list[int] = []
        self._being_sent: list[int] = []
        self._has_unsent = asyncio.Event()
        self._is_retired = False
        self._is_finished = asyncio.Event()
        self._silent_ticks = 0

    @property
    def load(self) -> int:
        """How many calls the replica has, from all ingresses."""
        return len(self._streams) + self._other_calls

    @property
    def live_load(self) -> int:
        """The load without the calls of low priority."""
        return self.load - len(self._low_priority) - self._other_low_priority_calls

    @property
    def is_suspect(self) -> bool:
        return self._silent_ticks >= _MISSED_HEARTBEATS_UNTIL_SUSPECT

    def start_call(self, options: CallOptions, call: Call[ServiceCalls, Any]) -> CallStream:
        """Call this only while the channel `is_ready`."""
        number = next(self._numbers)
        self._unsent[number] = NewCall(number, options, pickle.dumps(call))
        self._has_unsent.set()
        stream = CallStream(on_cancel=lambda: self._cancel(number))
        self._streams[number] = stream
        if options.is_low_priority:
            self._low_priority.add(number)
        return stream

    def retire(self) -> None:
        """Lets the running calls end, and then closes the channel, which lets the replica stop.

        This is for a replica that Serve has taken out of service. It is sent only cancellations.
        Calls of low priority move to another replica, so that they do not hold this one up.
        """
        self.is_ready = False
        self._is_retired = True
        for number in (*self._being_sent, *self._unsent, *self._low_priority):
            if stream := self._streams.get(number):
                stream.put(REPLICA_UNFIT)
                stream.cancel()
        self._finish_if_drained()

    async def run(self, ingress: str) -> None:
        """Carries calls until the channel is retired and empty, or its replica is lost."""
        sender = asyncio.create_task(self._keep_sending())
        receiver = asyncio.create_task(self._keep_receiving(ingress))
        watchdog = asyncio.create_task(self._watch_for_stall())
        try:
            await self._is_finished.wait()
        finally:
            self.is_ready = False
            for task in (sender, receiver, watchdog):
                task.cancel()
            for number in list(self._streams):
                # A call that never left this process cannot be what killed the replica.
                self._end_call(number, REPLICA_UNFIT if number in self._unsent else REPLICA_LOST)

    async def _keep_receiving(self, ingress: str) -> None:
        call = Call(ReplicaCalls.open_channel, Destination(self.replica), ingress, self._id)
        with self._finishing_on_error():
            batches = call.send_to(self._handle.options(stream=True))
            try:
                async for pickled_batch in batches:
                    self._receive(pickle.loads(pickled_batch))
            finally:
                batches.cancel()
        self._is_finished.set()

    def _receive(self, batch: EventBatch) -> None:
        for number, event in batch.events:
            if event is END_OF_CALL:
                # A reader that still waits for more takes this as the loss of its replica.
                self._end_call(number, REPLICA_LOST)
            elif stream := self._streams.get(number):
                stream.put(event)
        self._other_calls = batch.other_calls
        self._other_low_priority_calls = batch.other_low_priority_calls
        # A replica that takes no new calls may still be finishing those that it has.
        if batch.is_working or batch.events:
            self._silent_ticks = 0
        was_ready = self.is_ready
        self.is_ready = batch.is_working and not self._is_retired
        if self.is_ready and not was_ready:
            self._on_ready()

    async def _keep_sending(self) -> None:
        """One batch is under way at a time, so batches arrive in order and grow with the load."""
        with self._finishing_on_error():
            while True:
                await self._has_unsent.wait()
                if self.load - len(self._unsent) >= _CALLS_OF_A_BUSY_REPLICA:
                    await asyncio.sleep(_BUSY_PAUSE_S)
                await self._send_batch()

    async def _send_batch(self) -> None:
        batch = CallBatch(list(self._unsent.values()), self._unsent_cancellations)
        self._being_sent = list(self._unsent)
        self._unsent = {}
        self._unsent_cancellations = []
        self._has_unsent.clear()
        call = Call(ReplicaCalls.submit, Destination(self.replica), self._id, pickle.dumps(batch))
        response = call.send_to(self._handle)
        try:
            await response
        except BaseException:
            response.cancel()
            raise
        self._being_sent = []

    async def _watch_for_stall(self) -> None:
        """Notices a replica that hangs, which Serve would do only after a much longer time."""
        # Silence is counted in ticks, not read from the clock. If this process is paused for a
        # while, it then does not take every replica for stalled.
        while self._silent_ticks * HEARTBEAT_INTERVAL_S < self._stall_timeout_s:
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)
            self._silent_ticks += 1
        if self._streams:
            logger.warning(
                "The replica %s has made no progress for %d s", self.replica, self._stall_timeout_s
            )
        self._is_finished.set()

    @contextlib.contextmanager
    def _finishing_on_error(self) -> Iterator[None]:
        """A lost replica shows as one of many errors of Ray's and gRPC's. All mean the same."""
        try:
            yield
        except Exception as error:
            # Serve also raises its own error when the task that awaits a call is cancelled.
            task = asyncio.current_task()
            if not (task and task.cancelling()):
                logger.debug("The channel to the replica %s broke: %r", self.replica, error)
                self.is_ready = False
                self._is_finished.set()

    def _cancel(self, number: int) -> None:
        self._low_priority.discard(number)
        if self._streams.pop(number, None) is None:
            return
        if self._unsent.pop(number, None) is None:
            self._unsent_cancellations.append(number)
            self._has_unsent.set()
        self._finish_if_drained()

    def _end_call(self, number: int, last_event: Any) -> None:
        self._low_priority.discard(number)
        if stream := self._streams.pop(number, None):
            stream.put(last_event)
            self._finish_if_drained()

    def _finish_if_drained(self) -> None:
        if self._is_retired and not self._streams:
            self._is_finished.set()
