"""SGLang's routes for health, aborting, the cache and information."""

from importlib.metadata import version
from typing import Any

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from deployments.contracts.actors import ReplicaCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.activity import ask_every_replica
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class AbortBody(Body):
    rid: str = ""
    abort_all: bool = False


def sglang_routes(services: Services) -> Routes:
    catalog = services.catalog
    activity = services.activity
    prober = services.prober
    routes = Routes()

    @routes.get("/health_generate", access=Access.PUBLIC, with_head=True, polled=True)
    async def health_generate() -> Response:
        return Response(status_code=200 if await prober.engines_answer() else 503)

    @routes.post("/abort_request", access=Access.KEY, body=AbortBody)
    async def abort_request(http: Request) -> Response:
        body = await read_body(http, AbortBody)
        if body.rid or body.abort_all:
            await activity.halt(
                RequestContext.of(http).caller.id, None if body.abort_all else body.rid
            )
        return Response()

    @routes.get("/flush_cache", access=Access.ADMIN)
    @routes.post("/flush_cache", access=Access.ADMIN)
    async def flush_cache(http: Request, model: str | None = None) -> Response:
        gates = catalog.serving()
        if model is not None:
            chosen = await catalog.resolve(RequestContext.of(http).caller, model)
            gates = [gate for gate in gates if gate is chosen]
        if not any(gate.running for gate in gates):
            flushed = [
                await ask_every_replica(await gate.handle(), Call(ReplicaCalls.flush_cache))
                for gate in gates
            ]
            if all(map(all, flushed)):
                return PlainTextResponse("Cache flushed.\n")
        return PlainTextResponse(
            "The cache cannot be flushed while requests are running or waiting.\n", 400
        )

    async def model_info(http: Request, model: str | None) -> dict[str, Any]:
        gate = await catalog.resolve(RequestContext.of(http).caller, model)
        paths = dict.fromkeys(("model_path", "tokenizer_path"), gate.status.source)
        return paths | {
            "served_model_name": gate.name,
            "is_generation": gate.status.task in (None, "generate"),
            "context_length": gate.status.max_context or None,
        }

    @routes.get("/model_info", access=Access.KEY)
    @routes.get("/get_model_info", access=Access.KEY)
    async def get_model_info(http: Request, model: str | None = None) -> Response:
        return json_response(await model_info(http, model))

    @routes.get("/server_info", access=Access.KEY)
    @routes.get("/get_server_info", access=Access.KEY)
    async def get_server_info(http: Request, model: str | None = None) -> Response:
        incremental = RequestContext.of(http).config.incremental_streaming_output
        own = {"version": version("rayloom"), "incremental_streaming_output": incremental}
        return json_response(await model_info(http, model) | own)

    return routes
