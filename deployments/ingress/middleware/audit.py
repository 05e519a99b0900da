"""Gives each known key's attempt at a change its entry in the audit log, however it ends."""

import json
import re
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.contracts.audit import Attempt, Outcome
from deployments.contracts.keys import Key
from deployments.contracts.redaction import REDACTED, redact, redact_text
from deployments.ingress.cluster.audit import AuditOutbox
from deployments.ingress.http.addresses import client_address
from deployments.ingress.http.request_context import RequestContext

_CLIENT_HUNG_UP = 499
_OUR_ID = re.compile(r"[a-z]+_[0-9a-f]{12,16}")
_TARGET_FIELDS = ("name", "model_name", "model")
_LONGEST_TARGET = 256
_LONGEST_REQUEST = 16 * 1024


def begin_attempt(request: Request, key: Key) -> None:
    """Called once the key is known. It does nothing on a route that changes nothing."""
    context = RequestContext.of(request)
    if context.route.action:
        client = client_address(request, context.config.trusted_proxies)
        target = _target_in_url(request)
        context.attempt = Attempt(key.id, key.name, client, context.route.action, target)


class AuditMiddleware:
    """Stores the outcome before the reply's last byte, so that the admin can read it at once."""

    def __init__(self, app: ASGIApp, outbox: AuditOutbox) -> None:
        self._app = app
        self._outbox = outbox

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = RequestContext.of(Request(scope)) if scope["type"] == "http" else None
        if context is None or context.route.action is None:
            await self._app(scope, receive, send)
            return
        sent_status = _CLIENT_HUNG_UP
        is_logged = False

        async def send_reply(message: Message) -> None:
            nonlocal sent_status, is_logged
            if message["type"] == "http.response.start":
                sent_status = message["status"]
            elif context.attempt and not message.get("more_body", False):
                await self._outbox.add(_outcome(context, context.attempt, sent_status))
                is_logged = True
            await send(message)

        try:
            await self._app(scope, receive, send_reply)
        finally:
            if context.attempt and not is_logged:
                self._outbox.add_later(_outcome(context, context.attempt, _CLIENT_HUNG_UP))


def _outcome(context: RequestContext, attempt: Attempt, status: int) -> Outcome:
    fields = _requested_fields(context)
    if attempt.target is None and fields:
        names = [fields[name] for name in _TARGET_FIELDS if fields.get(name)]
        attempt = replace(attempt, target=_as_target(names[0]) if names else None)
    if context.failure:  # A stream may have failed after its status line.
        return Outcome(attempt, context.failure.status, context.failure.code, fields)
    return Outcome(attempt, status, request=fields)


def _requested_fields(context: RequestContext) -> dict[str, Any] | None:
    """Nothing is kept of a body that failed its checks, as a secret could be anywhere in it."""
    # Control checks some values only after the ingress has read the body.
    is_invalid = context.failure is not None and context.failure.code == "invalid_value"
    if context.body is None or is_invalid:
        return None
    given = context.body.model_dump(mode="json", exclude_unset=True)
    fields: dict[str, Any] = redact(given)
    if len(json.dumps(fields)) > _LONGEST_REQUEST:
        return dict.fromkeys(fields, "[left out]")
    return fields


def _target_in_url(request: Request) -> str | None:
    for name, value in RequestContext.of(request).route.path_parameters.items():
        # A key's secret is easily given where its id belongs.
        if name.endswith("id") and not _OUR_ID.fullmatch(value):
            return REDACTED
        return _as_target(value.strip())
    model = request.query_params.get("model")
    return _as_target(model) if model else None


def _as_target(name: object) -> str:
    """PostgreSQL cannot store every character, so those that do not print are replaced."""
    text = redact_text(str(name))[:_LONGEST_TARGET]
    return "".join(each if each.isprintable() else "?" for each in text)
