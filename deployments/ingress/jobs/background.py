"""Runs a generation past the end of its HTTP request, writing its events to the store for any ingress to read."""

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

_FLUSH_S = 0.2
_HEARTBEAT_S = 1.0
_GIVE_UP_S = 300


class Job(Protocol):
    async def store(self, records: Records) -> Record:
        """Marks it as running in the store, or raises."""

    def current_records(self, ended: bool) -> list[Record]:
        """Its record now, and then those that it has made."""

    def events(self) -> AsyncIterator[list[dict[str, Any]]]: ...

    def failed(self, failure: Failure) -> list[dict[str, Any]]:
        """The last events after a failure."""


class Background:
    def __init__(self, records: Records) -> None:
        self.records = records
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(
        self, request: RequestContext, begin: Callable[[RequestContext], Awaitable[Job]]
    ) -> Record:
        """Returns once the job is stored. A refusal before that is raised here."""
        stored: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        own = RequestContext(request.config, key=request.key, reply_headers=request.reply_headers)
        # In the request's context, Serve would cancel the job's calls when the client hangs up.
        task = asyncio.create_task(self._run(own, begin, stored), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            return await stored
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            request.model = own.model

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _run(
        self,
        context: RequestContext,
        begin: Callable[[RequestContext], Awaitable[Job]],
        stored: asyncio.Future[Record],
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
            producing = asyncio.create_task(_produce(job, context, unwritten))
            context.cleanup.callback(producing.cancel)
            await self._write(job, record, producing, unwritten)

    async def _write(
        self,
        job: Job,
        record: Record,
        producing: asyncio.Task[None],
        unwritten: list[dict[str, Any]],
    ) -> None:
        """While the store is away the job goes on, and its events wait here."""
        written, wrote_at = record.event_count, time.monotonic()
        while True:
            await asyncio.wait([producing], timeout=_FLUSH_S)
            now, ended, batch = time.monotonic(), producing.done(), list(unwritten)
            if not batch and not ended and now - wrote_at < _HEARTBEAT_S:
                continue
            try:
                wanted = await self.records.append(
                    record.id, written, batch, job.current_records(ended) if batch or ended else []
                )
            except RequestError:
                if now - wrote_at > _GIVE_UP_S:
                    return
                await asyncio.sleep(_HEARTBEAT_S)
                continue
            if ended or not wanted:
                return
            written, wrote_at = written + len(batch), now
            del unwritten[: len(batch)]


async def _produce(job: Job, context: RequestContext, unwritten: list[dict[str, Any]]) -> None:
    try:
        async for events in job.events():
            unwritten += events
    except Exception as error:
        unwritten += job.failed(context.fail(error))


async def follow(
    records: Records, context: RequestContext, record: Record, after: int
) -> AsyncIterator[list[Any]]:
    """A record's events until it ends. Only stored ones are sent, so a client can always resume from the last."""
    more = True
    while more:
        events: list[Any] = []
        async with context.within_deadline():
            with contextlib.suppress(RequestError):
                more, events = await records.events_after(record, after)
            if more and not events:
                await asyncio.sleep(_FLUSH_S)
        if events:
            after += len(events)
            yield events
