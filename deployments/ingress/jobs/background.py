"""Runs a generation past the end of its HTTP request.

The job's events are written to the store, so a client can read them through any ingress.
"""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import Record
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.request_context import RequestContext

_WRITE_INTERVAL_S = 0.2
# A job with no new events still writes this often, or the store would give it up as lost.
_LEASE_RENEWAL_S = 1.0
_GIVE_UP_ON_STORE_S = 300


class Job(Protocol):
    """A protocol's side of background work: what to store, and which events to write."""

    async def store(self, records: Records) -> Record:
        """Stores the job as running, and returns its record. Raises if it may not start."""

    def current_records(self, ended: bool) -> list[Record]:
        """The job's record as it stands now, followed by the records that the job has made."""

    def events(self) -> AsyncIterator[list[dict[str, Any]]]: ...

    def failed(self, failure: Failure) -> list[dict[str, Any]]:
        """The events that end the job after a failure."""


BeginJob = Callable[[RequestContext], Awaitable[Job]]
"""Starts a generation in the given context, and wraps it in a job."""


class Background:
    """The background jobs of this ingress."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, request: RequestContext, begin: BeginJob) -> Record:
        """Returns once the job is stored. A refusal before that is raised here."""
        stored: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        context = RequestContext(
            request.config, key=request.key, reply_headers=request.reply_headers
        )
        # Serve cancels the calls made in a request's context variables when its client leaves.
        task = asyncio.create_task(self._run(context, begin, stored), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            return await stored
        except asyncio.CancelledError:  # The client left before it learned the job's id.
            task.cancel()
            raise
        finally:
            request.model = context.model

    async def drain(self) -> None:
        """Waits until all jobs have ended."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _run(
        self, context: RequestContext, begin: BeginJob, stored: asyncio.Future[Record]
    ) -> None:
        async with context.cleanup:
            try:
                job = await begin(context)
                record = await job.store(self.records)
            except Exception as error:
                stored.set_exception(error)
                return
            stored.set_result(record)
            unwritten: list[dict[str, Any]] = []
            collecting = asyncio.create_task(_collect_events(job, context, unwritten))
            context.cleanup.callback(collecting.cancel)
            await self._write_events(job, record, collecting, unwritten)

    async def _write_events(
        self,
        job: Job,
        record: Record,
        collecting: asyncio.Task[None],
        unwritten: list[dict[str, Any]],
    ) -> None:
        """While the store is away the generation goes on, and its events wait in `unwritten`."""
        written = record.event_count
        wrote_at = time.monotonic()
        while True:
            await asyncio.wait([collecting], timeout=_WRITE_INTERVAL_S)
            now = time.monotonic()
            ended = collecting.done()
            events = list(unwritten)
            has_changed = ended or bool(events)
            if not has_changed and now - wrote_at < _LEASE_RENEWAL_S:
                continue
            current = job.current_records(ended) if has_changed else []
            try:
                still_wanted = await self.records.append(record.id, written, events, current)
            except RequestError:
                if now - wrote_at > _GIVE_UP_ON_STORE_S:
                    return
                await asyncio.sleep(_LEASE_RENEWAL_S)
                continue
            if ended or not still_wanted:
                return
            written += len(events)
            wrote_at = now
            del unwritten[: len(events)]


async def _collect_events(
    job: Job, context: RequestContext, unwritten: list[dict[str, Any]]
) -> None:
    try:
        async for events in job.events():
            unwritten.extend(events)
    except Exception as error:
        unwritten.extend(job.failed(context.fail(error)))


async def follow(
    records: Records, context: RequestContext, record: Record, after: int
) -> AsyncIterator[list[Any]]:
    """A job's events that follow number `after`, until the job ends.

    They are read from the store even on the ingress that runs the job. So any event that a client
    has seen is stored, and the client can resume from it through another ingress.
    """
    more_may_follow = True
    while more_may_follow:
        events: list[Any] = []
        async with context.within_deadline():
            with contextlib.suppress(RequestError):  # The store is away. The next round retries.
                more_may_follow, events = await records.events_after(record, after)
            if more_may_follow and not events:
                await asyncio.sleep(_WRITE_INTERVAL_S)
        if events:
            after += len(events)
            yield events
