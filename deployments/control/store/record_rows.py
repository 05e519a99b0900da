"""Converts between a `Record` and its row in the `records` table."""

import json
import time
from dataclasses import fields
from typing import Any

from sqlalchemy import Row, Select, select

from deployments.contracts.records import LEASE_S, WAIT_S, Record, RecordState
from deployments.control.store.tables import records

_LEASE_S_BY_STATE = {"running": LEASE_S, "waiting": WAIT_S}


def select_records(with_context: bool) -> Select[Any]:
    """Selects the columns that `record_from_row` needs."""
    names = [field.name for field in fields(Record)]
    if not with_context:
        names.remove("context")
    return select(*(records.c[name] for name in names), records.c.edits)


def record_from_row(row: Row[Any]) -> Record:
    """Builds the record, with the client's edits applied to its body."""
    values = row._asdict()
    edits = json.loads(values.pop("edits"))
    values["body"] = json.loads(values["body"]) | edits
    if "context" in values:
        values["context"] = json.loads(values["context"])
    return Record(**values)


def rows_from_records(new: list[Record], expires: float | None) -> list[dict[str, Any]]:
    """The rows for new records, positioned after all earlier records and in the order given."""
    return [
        {
            **vars(record),
            "body": json.dumps(record.body),
            "context": json.dumps(record.context),
            "edits": "{}",
            "expires": expires,
            "position": position,
            "active_in": record.parent,
            **columns_for_state(record.state),
        }
        for position, record in enumerate(new, start=time.time_ns())
    ]


def columns_for_state(state: RecordState) -> dict[str, Any]:
    """The values that put a record in the state: with a fresh lease, or ended and with none."""
    if state in _LEASE_S_BY_STATE:
        return {"state": state, "lease_ends": time.time() + _LEASE_S_BY_STATE[state]}
    return {"state": state, "lease_ends": None, "active_in": None}
