"""The /admin routes. Control does the work; these check the request and shape the reply."""

from collections.abc import Awaitable
from datetime import date
from typing import Annotated, Any, TypeVar

from fastapi import Request, Response
from pydantic import Field

from deployments.config import (
    MAX_REPLICAS,
    Count,
    KeyLimits,
    ModelConfig,
    Name,
    PositiveAmount,
    PositiveCount,
    Section,
)
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.keys import Key
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body, validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes

_Result = TypeVar("_Result")


# These are Sections, so that a misspelled limit is an error and not a key without that limit.
class NewKey(KeyLimits):
    name: Name
    admin: bool = False
    weight: PositiveAmount = 1


class KeyChange(KeyLimits):
    null_clears = KeyLimits.model_fields
    name: Name | None = None
    weight: PositiveAmount | None = None


class Load(Section):
    min_replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    max_replicas: Annotated[PositiveCount, Field(le=MAX_REPLICAS)] | None = None
    max_generation_tokens: PositiveCount | None = None
    max_prompt_tokens: PositiveCount | None = None
    opens_thinking: bool = False


class UsageQuery(Section):
    key_id: Name | None = None
    model: Name | None = None
    start: date = date.min
    end: date = date.max


def admin_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/admin")

    def administer(http: Request, call: Call[AdminCalls, Awaitable[_Result]]) -> Awaitable[_Result]:
        return control.administer(RequestContext.of(http), call, changes=http.method != "GET")

    @routes.get("/models", access=Access.ADMIN, polled=True)
    async def list_model_states(http: Request) -> Response:
        return _listed(await administer(http, Call(AdminCalls.list_models)))

    @routes.post("/models", access=Access.ADMIN, body=ModelConfig)
    async def add_model(http: Request) -> Response:
        config = await read_body(http, ModelConfig)
        return json_response(
            {
                "status": await administer(http, Call(AdminCalls.add_model, config)),
                "model": config.name,
            }
        )

    @routes.post("/models/{name:path}/load", access=Access.ADMIN, body=Load, body_required=False)
    async def load_model(http: Request, name: str) -> Response:
        load = await read_body(http, Load, required=False)
        options = load.model_dump(exclude={"min_replicas", "max_replicas"}, exclude_defaults=True)
        await administer(
            http, Call(AdminCalls.load_model, name, load.min_replicas, load.max_replicas, options)
        )
        return json_response({"status": "loaded", "model": name})

    @routes.post("/models/{name:path}/unload", access=Access.ADMIN)
    async def unload_model(http: Request, name: str) -> Response:
        return json_response(
            {
                "status": "unloaded",
                "model": name,
                "drained": await administer(http, Call(AdminCalls.unload_model, name)),
            }
        )

    @routes.delete("/models/{name:path}", access=Access.ADMIN)
    async def remove_model(http: Request, name: str) -> Response:
        return json_response(
            {
                "status": "removed",
                "model": name,
                "drained": await administer(http, Call(AdminCalls.remove_model, name)),
            }
        )

    @routes.get("/keys", access=Access.ADMIN)
    async def list_keys(http: Request) -> Response:
        return _listed(list(map(_describe_key, await administer(http, Call(AdminCalls.list_keys)))))

    @routes.post("/keys", access=Access.ADMIN, body=NewKey)
    async def create_key(http: Request) -> Response:
        body = await read_body(http, NewKey)
        limits = KeyLimits(**body.model_dump(include=set(KeyLimits.model_fields)))
        key, secret = await administer(
            http, Call(AdminCalls.create_key, body.name, body.admin, limits, body.weight)
        )
        return json_response(_describe_key(key) | {"key": secret})

    @routes.post("/keys/{key_id}", access=Access.ADMIN, body=KeyChange)
    async def change_key(http: Request, key_id: str) -> Response:
        changes = (await read_body(http, KeyChange)).model_dump(exclude_unset=True)
        return json_response(
            _describe_key(await administer(http, Call(AdminCalls.change_key, key_id, changes)))
        )

    @routes.delete("/keys/{key_id}", access=Access.ADMIN)
    async def revoke_key(http: Request, key_id: str) -> Response:
        await administer(http, Call(AdminCalls.revoke_key, key_id))
        return json_response({"status": "revoked", "id": key_id})

    @routes.get("/usage", access=Access.ADMIN, query=UsageQuery)
    async def usage(http: Request) -> Response:
        query = validate(dict(http.query_params), UsageQuery)
        days = query.start.isoformat(), query.end.isoformat()
        return _listed(
            await administer(http, Call(AdminCalls.usage, query.key_id, query.model, *days))
        )

    return routes


def _listed(data: list[dict[str, Any]]) -> Response:
    return json_response({"object": "list", "data": data})


def _describe_key(key: Key) -> dict[str, Any]:
    own = {"id": key.id, "name": key.name, "admin": key.admin, "weight": key.weight}
    return own | key.limits.model_dump() | {"source": key.source, "created": key.created}
