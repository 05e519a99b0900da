"""/admin/keys: list, create, change and revoke API keys.

The bodies are config `Section`s, which refuse unknown fields. A misspelled limit is then an error,
where it would otherwise make a key without that limit.
"""

from typing import Any

from fastapi import Request, Response

from deployments.config import KeyLimits, Name, PositiveAmount
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.keys import Key
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class NewKey(KeyLimits):
    """A key to create, with its limits."""

    name: Name
    admin: bool = False
    weight: PositiveAmount = 1

    def limits(self) -> KeyLimits:
        return KeyLimits(**self.model_dump(include=set(KeyLimits.model_fields)))


class KeyChange(KeyLimits):
    """The fields of a key to change. Null clears a limit, and a field left out stays as it is."""

    null_clears = KeyLimits.model_fields
    name: Name | None = None
    weight: PositiveAmount | None = None


def _key_object(key: Key) -> dict[str, Any]:
    return {
        "id": key.id,
        "name": key.name,
        "admin": key.admin,
        "weight": key.weight,
        **key.limits.model_dump(),
        "source": key.source,
        "created": key.created,
        "error": key.error,
    }


def key_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/keys")

    @routes.get("", access=Access.ADMIN)
    async def list_keys(http: Request) -> Response:
        call = Call(AdminCalls.list_keys)
        keys = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response({"object": "list", "data": [_key_object(key) for key in keys]})

    @routes.post("", access=Access.ADMIN, body=NewKey)
    async def create_key(http: Request) -> Response:
        body = await read_body(http, NewKey)
        call = Call(AdminCalls.create_key, body.name, body.admin, body.limits(), body.weight)
        key, secret = await control.administer(RequestContext.of(http), call)
        return json_response(_key_object(key) | {"key": secret})

    @routes.post("/{key_id}", access=Access.ADMIN, body=KeyChange)
    async def change_key(http: Request, key_id: str) -> Response:
        body = await read_body(http, KeyChange)
        call = Call(AdminCalls.change_key, key_id, body.model_dump(exclude_unset=True))
        key = await control.administer(RequestContext.of(http), call)
        return json_response(_key_object(key))

    @routes.delete("/{key_id}", access=Access.ADMIN)
    async def revoke_key(http: Request, key_id: str) -> Response:
        await control.administer(RequestContext.of(http), Call(AdminCalls.revoke_key, key_id))
        return json_response({"status": "revoked", "id": key_id})

    return routes
