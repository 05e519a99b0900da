"""Keeps errors from telling a key of models that it may not use."""

from dataclasses import replace

from deployments.contracts.failures import Failure
from deployments.ingress.http.errors import quote

# The usual messages name the model that was tried, which may be an alias's target or an adapter's
# base. The cause of a failed load may name its files, and other models.
_MESSAGES = {
    "model_not_loaded": "The model {} is not loaded.",
    "model_load_failed": "The model {} could not be loaded. An admin can see why.",
    "model_not_found": "The model {} does not exist. GET /v1/models lists those that do.",
    "model_not_allowed": "This key may not use {}.",
}


def naming_only(model: str, failure: Failure) -> Failure:
    """The failure, with a message that names no other model."""
    if failure.code is None or failure.code not in _MESSAGES:
        return failure
    return replace(failure, message=_MESSAGES[failure.code].format(quote(model)))
