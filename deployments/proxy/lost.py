"""The reply to a request whose ingress was lost, in the error form of the request's protocol.

The proxy has no table of the ingress's routes, so the few with a form of their own are listed here.
"""

import re

from starlette.responses import Response
from starlette.types import Scope

from deployments.contracts.failures import Failure
from deployments.ingress.api.anthropic.errors import anthropic_error
from deployments.ingress.api.lemonade.errors import lemonade_error
from deployments.ingress.api.sglang.errors import sglang_error
from deployments.ingress.direct.repeatable import route_path
from deployments.ingress.http.errors import ErrorForm, envelope, error_response

INGRESS_LOST = Failure(
    503, "The ingress stopped before it answered.", "ingress_lost", retry_after_s=1
)
_FORMS_BY_PATH: dict[str, ErrorForm] = {
    r"/v1/messages(/.*)?": anthropic_error,
    r"/((health_)?generate|abort_request|flush_cache|(get_)?(model|server)_info)": sglang_error,
    r"/api/v[01]/(health|halt|stats|pull|load|unload)": lemonade_error,
}


def lost_reply(scope: Scope) -> Response:
    path = route_path(scope)
    for pattern, form in _FORMS_BY_PATH.items():
        if re.fullmatch(pattern, path):
            return error_response(INGRESS_LOST, form)
    return error_response(INGRESS_LOST, envelope)
