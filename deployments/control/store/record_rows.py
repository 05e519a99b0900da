"""Converts between a `Record` and its row in the `records` table."""

import functools
import json
import logging
import time
from dataclasses import fields
from typing import Any, get_args

from sqlalchemy import Row, Select, select

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import LEASE_S, WAIT_S, Record, RecordState
from deployments.control.store.tables import records
from deployments.control.store.unreadable import explain_unreadable

logger = logging.getLogger(__name__)

KNOWN_STATES = get_args(RecordState)


class UnreadableRecordError(RequestError):
    """Tells a client, and the log, of a record that this release cannot read."""

    def __init__(self, record_id: str, cause: str) -> None:
        message = explain_unreadable(f"the stored object {record_id}", cause)
        _warn_once(message)
        super().__init__(Failure(503, message, "record_unreadable"))


@functools.lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    """The cache keeps a client that polls an unreadable record from filling the log."""
    logger.warning("%s", message)


def select_records(with_context: bool) -> Select[Any]:
    """Selects the columns that `record_from_row` needs."""
    names = [field.name for field in fields(Record)]
    if not with_context:
        names.remove("context")
    return select(*(records.c[name] for name in names), records.c.edits)


def record_from_row(row: Row[Any]) -> Record:
    """Builds the record, with the client's edits applied to its body.

    Raises `UnreadableRecordError` if the row is corrupt or in a state from a newer release.
    """
    if row.state not in KNOWN_STATES:
        raise UnreadableRecordError(row.id, f"unknown state {row.state!r}")
    values = row._asdict()
    body = decode_json(row.id, values["body"])
    edits = decode_json(row.id, values.pop("edits"))
    if not isinstance(body, dict) or not isinstance(edits, dict):
        raise UnreadableRecordError(row.id, "its body is not a JSON object")
    values["body"] = body | edits
    if "context" in values:
        values["context"] = decode_json(row.id, values["context"])
    return Record(**values)


def decode_json(record_id: str, stored: str) -> Any:
    """Decodes a record's column or one of its events, or raises `UnreadableRecordError`."""
    try:
        return json.loads(stored)
    except ValueError as error:
        raise UnreadableRecordError(record_id, f"invalid JSON: {error}") from error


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
            "holder": None,
            **columns_for_state(record.state),
        }
        for position, record in enumerate(new, start=time.time_ns())
    ]


def columns_for_state(state: RecordState) -> dict[str, Any]:
    """The values that put a record in the state: with a fresh lease, or ended and with none."""
    if state == "running":
        return {"state": state, "lease_ends": time.time() + LEASE_S}
    if state == "waiting":
        return {"state": state, "lease_ends": time.time() + WAIT_S, "holder": None}
    return {"state": state, "lease_ends": None, "holder": None, "active_in": None}
