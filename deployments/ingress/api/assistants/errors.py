"""The errors that several of the Assistants routes raise."""

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.http.errors import quote


def no_such_object(kind: str, object_id: str) -> RequestError:
    noun = kind.split(".")[-1]  # The kind thread.message is called a message.
    return RequestError(Failure(404, f"There is no {noun} {quote(object_id)}.", "not_found"))


def thread_is_busy() -> RequestError:
    message = "This thread has an active run. Wait for it to end, or cancel it."
    return invalid(message, code="thread_busy")
