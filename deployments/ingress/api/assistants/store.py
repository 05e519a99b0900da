"""Reads and writes the assistants, threads, messages and runs of the calling key."""

from typing import Any

from fastapi import Request

from deployments.contracts.records import Page, Record
from deployments.ingress.api.assistants.errors import no_such_object
from deployments.ingress.api.assistants.objects import MESSAGE, RUN
from deployments.ingress.api.common.fields import MAX_MESSAGES
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.request_context import RequestContext


class CallerObjects:
    """The objects of a request's key. Another key's object gets the same 404 as a missing one.

    A message or a run is found only together with the `thread_id` of its own thread.
    """

    def __init__(self, services: Services, http: Request) -> None:
        key = RequestContext.of(http).caller
        self._records = services.records
        self._key_id = key.id
        self._quota = services.storage.quota_of(key)

    def to_record(self, body: dict[str, Any]) -> Record:
        return Record(body["id"], body["object"], self._key_id, body, parent=body.get("thread_id"))

    async def add(self, *bodies: dict[str, Any]) -> bool:
        """Stores all of the objects or none. False if their thread has an active run or is gone."""
        new = [self.to_record(body) for body in bodies]
        return await self._records.add(new, quota=self._quota)

    async def get(self, kind: str, object_id: str, thread_id: str | None = None) -> Record:
        record = await self._records.get(self._key_id, kind, object_id)
        if record is None or record.parent != thread_id:
            raise no_such_object(kind, object_id)
        return record

    async def page(
        self, kind: str, page: Page, thread_id: str | None = None, run_id: str | None = None
    ) -> tuple[list[Record], bool]:
        """One page, and whether more follow. `run_id` selects the messages that a run wrote."""
        return await self._records.children(self._key_id, kind, thread_id, page, label=run_id)

    async def history(self, thread_id: str) -> list[Record]:
        """A thread's latest messages, oldest first, each with the tool calls that led to it."""
        latest = Page(MAX_MESSAGES, descending=True)
        newest_first, _ = await self._records.children(
            self._key_id, MESSAGE, thread_id, latest, with_context=True
        )
        return newest_first[::-1]

    async def edit(
        self, kind: str, object_id: str, changes: dict[str, Any], thread_id: str | None = None
    ) -> Record:
        before = await self.get(kind, object_id, thread_id)
        after = await self._records.edit(self._key_id, kind, object_id, changes, self._quota)
        return after or before  # Another request may have deleted the object in between.

    async def remove(self, kind: str, object_id: str, thread_id: str | None = None) -> None:
        await self.get(kind, object_id, thread_id)
        await self._records.remove(self._key_id, kind, object_id)

    async def cancel_run(self, run_id: str) -> None:
        await self._records.cancel(self._key_id, RUN, run_id)
