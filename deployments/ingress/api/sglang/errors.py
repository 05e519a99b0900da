"""SGLang's error form."""

from typing import Any

from deployments.contracts.failures import Failure


def sglang_error(failure: Failure) -> dict[str, Any]:
    """The body of an error reply. It also takes the place of a failed item in a batch."""
    return {"error": {"code": failure.status, "message": failure.message, "param": failure.param}}
