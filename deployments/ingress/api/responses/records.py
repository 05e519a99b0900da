"""Reads stored responses, and shows them as clients see them."""

from typing import Any

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import Record
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.errors import quote

RESPONSE = "response"
"""The `kind` of a response's record. The record's `context` is the response's whole input."""

_LOST = {"code": "server_error", "message": "The server that was running this response stopped."}


def no_such_response(response_id: str, param: str | None = None) -> RequestError:
    message = f"There is no stored response {quote(response_id)}."
    return RequestError(Failure(404, message, "not_found", param))


async def get_response(
    records: Records,
    key_id: str,
    response_id: str,
    with_input: bool = False,
    param: str | None = None,
) -> Record:
    """One of the key's responses. If there is none, the 404 blames the field `param`."""
    record = await records.get(key_id, RESPONSE, response_id, with_context=with_input)
    if record is None:
        raise no_such_response(response_id, param)
    return record


def response_object(record: Record) -> dict[str, Any]:
    """The response that a record holds.

    The job of a cancelled or lost response never wrote an ending. Its stored body still says that
    it is running, so the ending is worked out here from the record's state.
    """
    if record.state in ("running", "done"):
        return record.body
    output = [_as_interrupted(item) for item in record.body["output"]]
    if record.state == "lost":
        return record.body | {"status": "failed", "error": _LOST, "output": output}
    return record.body | {"status": "cancelled", "output": output}


def _as_interrupted(item: dict[str, Any]) -> dict[str, Any]:
    if item["status"] == "in_progress":
        return item | {"status": "incomplete"}
    return item
