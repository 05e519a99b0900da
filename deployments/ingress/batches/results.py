"""The lines of a batch's output file and error file."""

import uuid

from deployments.contracts.failures import Failure
from deployments.ingress.batches.lines import LineRequest
from deployments.ingress.http.errors import envelope, to_json

_EXPIRED = {
    "code": "batch_expired",
    "message": "This request could not be run before the batch's completion window ended.",
}


def output_line(request: LineRequest, reply: bytes) -> bytes:
    """The reply is JSON already, and may be large, so it is put in place unparsed."""
    request_id = uuid.uuid4().hex
    before = (
        f'{{"id":"batch_req_{request_id}","custom_id":{to_json(request.custom_id)},'
        f'"response":{{"status_code":200,"request_id":"{request_id}","body":'
    )
    return b"".join((before.encode(), reply, b'},"error":null}\n'))


def failed_line(request: LineRequest, failure: Failure) -> bytes:
    request_id = uuid.uuid4().hex
    response = {"status_code": failure.status, "request_id": request_id, "body": envelope(failure)}
    return _error_line(request, request_id, response, error=None)


def expired_line(request: LineRequest) -> bytes:
    return _error_line(request, uuid.uuid4().hex, response=None, error=_EXPIRED)


def _error_line(request: LineRequest, request_id: str, response: object, error: object) -> bytes:
    result = {
        "id": f"batch_req_{request_id}",
        "custom_id": request.custom_id,
        "line": request.number,
        "response": response,
        "error": error,
    }
    return f"{to_json(result)}\n".encode()
