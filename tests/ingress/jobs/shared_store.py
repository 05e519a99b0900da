"""A real store that several ingresses without Ray share, and ways to read what their jobs wrote."""

import asyncio
import contextlib

from openai.types.responses import ResponseStreamEvent
from sqlalchemy import select, update

from deployments.contracts.failures import Failure
from deployments.contracts.usage import Usage
from deployments.control.store import tables
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.usage_queries import AMOUNT_COLUMNS, usage_from
from tests.support.ingress import USER, running_ingress
from tests.support.wire import RESPONSES, named_events

STORE_AWAY = Failure(503, "The database is unavailable.", "store_unavailable")


class SharedStore:
    def __init__(self, engine):
        self.engine = engine
        self.queries = RecordQueries(engine)

    async def answer(self, call):
        return call.run_on(self.queries)

    @contextlib.asynccontextmanager
    async def ingress(self, *scripts, adopts=False, **settings):
        async with running_ingress(*scripts, **settings) as ingress:
            ingress.control.answer = self.answer
            ingress.control.has_jobs_to_adopt = adopts
            yield ingress

    def lapse_leases(self):
        """Does what Control does once the running jobs have been silent for a whole lease."""
        is_running = tables.records.c.state == "running"
        with self.engine.begin() as connection:
            connection.execute(update(tables.records).where(is_running).values(lease_ends=1))
        self.queries.sweep(end_leases=True)

    def billed(self):
        with self.engine.connect() as connection:
            row = connection.execute(select(*tables.usage.c[AMOUNT_COLUMNS])).one_or_none()
        return usage_from(row) if row else Usage()

    async def wait_for_tokens(self, count):
        await until(lambda: self.billed().completion_tokens == count)


async def until(check):
    while not check():  # noqa: ASYNC110
        await asyncio.sleep(0.002)


async def events_of(ingress, response_id):
    """Follows a background response to its end, and checks its events' numbers."""
    reply = await ingress.http.get(f"{RESPONSES}/{response_id}?stream=true", headers=USER)
    events = named_events(reply.text, ResponseStreamEvent)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def text_of(events):
    return "".join(event.get("delta", "") for event in events)
