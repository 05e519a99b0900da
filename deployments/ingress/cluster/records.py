"""The objects that protocols store for a key. Control reads and writes them for the ingress."""

import re
from typing import Any, TypeVar

from deployments.contracts.calls import Call
from deployments.contracts.failures import invalid
from deployments.contracts.records import JournalEntry, Lease, LeasedJob, Page, Record, RecordCalls
from deployments.contracts.storage import Quota
from deployments.ingress.cluster.client import ControlClient

_Result = TypeVar("_Result")

# Every id that we make has this form. Any other is answered as "not found" without a query,
# because PostgreSQL raises an error for some characters, such as NUL.
_OUR_ID = re.compile(r"[A-Za-z0-9_]{1,80}")


def unknown_cursor(page: Page) -> Exception:
    param = "before" if page.after is None else "after"
    return invalid(f"{param} names nothing in this list.", param)


class Records:
    """`RecordCalls` describes each method. All raise a 503 while Control or its store is away."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control

    async def add(
        self,
        records: list[Record],
        keep_s: float | None = None,
        job: JournalEntry | None = None,
        quota: Quota | None = None,
    ) -> bool:
        return await self._control.query_records(Call(RecordCalls.add, records, keep_s, job, quota))

    async def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None:
        call = Call(RecordCalls.get, key_id, kind, record_id, with_context)
        return await self._look_up(record_id, call)

    async def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool]:
        """One page of a parent's records, and whether more follow."""
        if label is not None and not _OUR_ID.fullmatch(label):
            return [], False
        for cursor in (page.after, page.before):
            if cursor is not None and not _OUR_ID.fullmatch(cursor):
                raise unknown_cursor(page)
        call = Call(RecordCalls.children, key_id, kind, parent, page, label, with_context)
        found = await self._control.query_records(call)
        if found is None:
            raise unknown_cursor(page)
        return found

    async def edit(
        self,
        key_id: str,
        kind: str,
        record_id: str,
        changes: dict[str, Any],
        quota: Quota | None = None,
    ) -> Record | None:
        call = Call(RecordCalls.edit, key_id, kind, record_id, changes, quota)
        return await self._look_up(record_id, call)

    async def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        call = Call(RecordCalls.remove, key_id, kind, record_id)
        return bool(await self._look_up(record_id, call))

    async def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        return await self._look_up(record_id, Call(RecordCalls.cancel, key_id, kind, record_id))

    async def resume(self, record: Record, job: JournalEntry) -> bool:
        return await self._control.query_records(Call(RecordCalls.resume, record, job))

    async def append(
        self, entry: JournalEntry, first: int, events: list[Any], current: list[Record]
    ) -> bool:
        call = Call(RecordCalls.append, entry, first, events, current)
        return await self._control.query_records(call)

    async def renew(self, lease: Lease) -> bool:
        return await self._control.query_records(Call(RecordCalls.renew, lease))

    async def release(self, lease: Lease) -> None:
        await self._control.query_records(Call(RecordCalls.release, lease))

    async def adopt(self, holder: str) -> LeasedJob | None:
        return await self._control.query_records(Call(RecordCalls.adopt, holder))

    async def events_after(self, record: Record, after: int) -> tuple[bool, list[Any]]:
        call = Call(RecordCalls.events_after, record.key_id, record.kind, record.id, after)
        return await self._control.query_records(call)

    async def _look_up(self, record_id: str, call: Call[RecordCalls, _Result]) -> _Result | None:
        if not _OUR_ID.fullmatch(record_id):
            return None
        return await self._control.query_records(call)
