"""Declares Lemonade's API: its own routes, and OpenAI's below its prefixes."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.lemonade.admin import lemonade_admin_routes
from deployments.ingress.api.lemonade.errors import lemonade_error
from deployments.ingress.api.lemonade.models import lemonade_model_routes
from deployments.ingress.api.lemonade.status import lemonade_status_routes
from deployments.ingress.api.openai.chat import chat_routes
from deployments.ingress.api.openai.completions import completion_routes
from deployments.ingress.api.responses.create import response_routes
from deployments.ingress.api.responses.stored import stored_response_routes

_PREFIXES = ("/api/v0", "/api/v1")

LEMONADE = WireProtocol(
    "Lemonade",
    (lemonade_status_routes, lemonade_admin_routes),
    prefixes=_PREFIXES,
    error_form=lemonade_error,
)
# Clients call these routes with OpenAI's SDK, so their errors keep OpenAI's form.
LEMONADE_OPENAI = WireProtocol(
    "Lemonade",
    (
        chat_routes,
        completion_routes,
        response_routes,
        stored_response_routes,
        lemonade_model_routes,
    ),
    prefixes=_PREFIXES,
)
