"""The records that Control keeps in the store. Each call raises a 503 while either of them is away."""

import re
from typing import Any, TypeVar

from deployments.contracts.calls import Call
from deployments.contracts.failures import invalid
from deployments.contracts.records import Page, Record, RecordCalls
from deployments.ingress.cluster.client import ControlClient

_Result = TypeVar("_Result")
_ID = re.compile(r"[A-Za-z0-9_]{1,80}")


def unknown_cursor(page: Page) -> Exception:
    param = "before" if page.after is None else "after"
    return invalid(f"{param} names nothing in this list.", param)


class Records:
    def __init__(self, control: ControlClient) -> None:
        self._control = control

    async def add(self, records: list[Record], keep_s: float | None = None) -> bool:
        return await self._control.query_records(Call(RecordCalls.add, records, keep_s))

    async def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool]:
        if label is not None and not _ID.fullmatch(label):
            return [], False
        found = None
        if all(cursor is None or _ID.fullmatch(cursor) for cursor in (page.after, page.before)):
            found = await self._control.query_records(
                Call(RecordCalls.children, key_id, kind, parent, page, label, with_context)
            )
        if found is None:
            raise unknown_cursor(page)
        return found[0], found[1]

    async def edit(
        self, key_id: str, kind: str, record_id: str, changes: dict[str, Any]
    ) -> Record | None:
        return await self._look_up(
            record_id, Call(RecordCalls.edit, key_id, kind, record_id, changes)
        )

    async def resume(self, record: Record) -> bool:
        return await self._control.query_records(Call(RecordCalls.resume, record))

    async def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None:
        return await self._look_up(
            record_id, Call(RecordCalls.get, key_id, kind, record_id, with_context)
        )

    async def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        return bool(
            await self._look_up(record_id, Call(RecordCalls.remove, key_id, kind, record_id))
        )

    async def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        return await self._look_up(record_id, Call(RecordCalls.cancel, key_id, kind, record_id))

    async def append(
        self, record_id: str, first: int, events: list[Any], now: list[Record]
    ) -> bool:
        return await self._control.query_records(
            Call(RecordCalls.append, record_id, first, events, now)
        )

    async def events_after(self, record: Record, after: int) -> tuple[bool, list[Any]]:
        return await self._control.query_records(
            Call(RecordCalls.events_after, record.key_id, record.kind, record.id, after)
        )

    async def _look_up(self, record_id: str, call: Call[RecordCalls, _Result]) -> _Result | None:
        """An id that we cannot have made is not looked up, as a database may choke on its characters."""
        if not _ID.fullmatch(record_id):
            return None
        return await self._control.query_records(call)
