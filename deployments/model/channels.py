"""The replica's end of its channels: it runs the ingresses' calls, and batches their events."""

import asyncio
import contextlib
import logging
import math
import pickle
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import (
    END_OF_CALL,
    HEARTBEAT_INTERVAL_S,
    CallBatch,
    CallOptions,
    EventBatch,
    NewCall,
)
from deployments.contracts.failures import REPLICA_UNFIT, Failure
from deployments.contracts.reports import REPORT_INTERVAL_S

logger = logging.getLogger(__name__)

Serve = Callable[[CallOptions, Call[ServiceCalls, Any]], AsyncGenerator[Any]]
"""Runs one call, and yields its events or its one result."""

# An ingress can go on opening channels after its last report, until the next report is due.
_LOSS_MARGIN_S = 2 * REPORT_INTERVAL_S
_CALL_FAILED = Failure(
    500, "The model failed to handle the request; its log has the cause.", "internal_error"
)


class _OpenChannel:
    """One ingress's running calls, and their events that have not been sent yet."""

    def __init__(self, serve: Serve) -> None:
        self.opened_at = time.monotonic()
        self.calls: dict[int, asyncio.Task[None]] = {}
        self.low_priority_calls: set[int] = set()
        self._serve = serve
        self._next_number = 0
        self._unsent: list[tuple[int, Any]] = []
        self._is_due = asyncio.Event()

    def submit(self, batch: CallBatch) -> None:
        # Cancellations come first, as the ingress may have given their places to the new calls.
        for number in batch.cancelled:
            if task := self._forget(number):
                task.cancel()
        for call in batch.started:
            # Serve sends a batch again if a connection breaks before it hears the answer.
            if call.number >= self._next_number:
                self._next_number = call.number + 1
                self._start(call)

    async def next_events(self) -> list[tuple[int, Any]]:
        """Waits for events. Returns an empty list when it is time for a heartbeat."""
        if not self._unsent:
            self._is_due.clear()
            timer = asyncio.get_running_loop().call_later(HEARTBEAT_INTERVAL_S, self._is_due.set)
            try:
                await self._is_due.wait()
            finally:
                timer.cancel()
        return self.take_events()

    def take_events(self) -> list[tuple[int, Any]]:
        events = self._unsent
        self._unsent = []
        return events

    def give_calls_back(self) -> None:
        """Ends every call with the failure that makes an ingress send it again."""
        for number, task in self.calls.items():
            task.cancel()
            self._post(number, REPLICA_UNFIT)
        self.calls.clear()
        self.low_priority_calls.clear()

    def _start(self, call: NewCall) -> None:
        self.calls[call.number] = asyncio.create_task(self._run(call))
        if call.options.is_low_priority:
            self.low_priority_calls.add(call.number)

    def _forget(self, number: int) -> "asyncio.Task[None] | None":
        self.low_priority_calls.discard(number)
        return self.calls.pop(number, None)

    async def _run(self, call: NewCall) -> None:
        try:
            events = self._serve(call.options, pickle.loads(call.pickled_call))
            async with contextlib.aclosing(events):
                async for event in events:
                    self._post(call.number, event)
        except BaseException:  # A panic in a Rust library is not an Exception.
            if call.number not in self.calls:  # It was cancelled, so nobody waits for its end.
                raise
            logger.exception("A request failed")
            self._post(call.number, _CALL_FAILED)
        self._forget(call.number)
        self._post(call.number, END_OF_CALL)

    def _post(self, number: int, event: Any) -> None:
        self._unsent.append((number, event))
        self._is_due.set()


class Channels:
    """All of a replica's open channels. Closing a channel cancels its calls."""

    def __init__(self, serve: Serve, is_working: Callable[[], bool]) -> None:
        self._serve = serve
        self._is_working = is_working
        self._open: dict[str, _OpenChannel] = {}
        self._lost_since: dict[str, float] = {}

    @property
    def running_calls(self) -> int:
        return sum(len(channel.calls) for channel in self._open.values())

    def note_lost(self, silent_s: dict[str, float]) -> None:
        """Takes the ingresses that Control has lost, with the seconds since each last reported.

        The channels that they opened before falling silent are closed. An ingress that is in fact
        alive opens another, and sends its calls again.
        """
        now = time.monotonic()
        self._lost_since = {ingress: now - seconds for ingress, seconds in silent_s.items()}

    async def open(self, ingress: str, channel_id: str) -> AsyncGenerator[bytes]:
        """Yields pickled `EventBatch`es. The first comes at once, to say that calls may be sent."""
        channel = _OpenChannel(self._serve)
        self._open[channel_id] = channel
        try:
            yield self._pack(channel, [])
            while not self._is_orphaned(ingress, channel):
                yield self._pack(channel, await channel.next_events())
            channel.give_calls_back()
            yield self._pack(channel, channel.take_events(), is_closing=True)
        finally:
            channel.give_calls_back()
            if self._open.get(channel_id) is channel:  # Serve may have opened it a second time.
                del self._open[channel_id]

    def submit(self, channel_id: str, pickled_batch: bytes) -> None:
        """A batch for a channel that has closed is dropped. Its ingress sees the channel end."""
        if channel := self._open.get(channel_id):
            channel.submit(pickle.loads(pickled_batch))

    def _pack(
        self, channel: _OpenChannel, events: list[tuple[int, Any]], is_closing: bool = False
    ) -> bytes:
        is_working = not is_closing and self._is_working()
        other_calls = self.running_calls - len(channel.calls)
        others = [each for each in self._open.values() if each is not channel]
        low_priority_calls = sum(len(each.low_priority_calls) for each in others)
        return pickle.dumps(EventBatch(events, is_working, other_calls, low_priority_calls))

    def _is_orphaned(self, ingress: str, channel: _OpenChannel) -> bool:
        return channel.opened_at <= self._lost_since.get(ingress, -math.inf) + _LOSS_MARGIN_S
