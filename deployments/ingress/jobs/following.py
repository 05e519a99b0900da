"""Reads a job's events as they are written, through any ingress."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from deployments.contracts.failures import RequestError
from deployments.contracts.records import Record
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.jobs.writer import WRITE_INTERVAL_S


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
                await asyncio.sleep(WRITE_INTERVAL_S)
        if events:
            after += len(events)
            yield events
