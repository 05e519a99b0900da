"""SGLang's routes for health, aborting requests, flushing the cache and describing the server."""

from importlib.metadata import version
from typing import Any

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from deployments.contracts.actors import ReplicaCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.activity import ask_every_replica
from deployments.ingress.dispatch.catalog import NamedModel
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class AbortBody(Body):
    """Which of the caller's own requests to stop: those with an id, or all."""

    rid: str = ""
    abort_all: bool = False


def server_routes(services: Services) -> Routes:
    catalog = services.catalog
    routes = Routes()

    @routes.get("/health_generate", access=Access.PUBLIC, with_head=True, polled=True)
    async def health_generate() -> Response:
        is_healthy = await services.prober.engines_answer()
        return Response(status_code=200 if is_healthy else 503)

    @routes.post("/abort_request", access=Access.KEY, body=AbortBody)
    async def abort_request(http: Request) -> Response:
        body = await read_body(http, AbortBody)
        key_id = RequestContext.of(http).caller.id
        if body.abort_all:
            await services.activity.halt(key_id)
        elif body.rid:
            await services.activity.halt(key_id, body.rid)
        return Response()

    @routes.get("/flush_cache", access=Access.ADMIN, changes=True)
    @routes.post("/flush_cache", access=Access.ADMIN)
    async def flush_cache(http: Request, model: str | None = None) -> Response:
        gates = catalog.serving()
        if model is not None:
            chosen = await catalog.resolve(RequestContext.of(http).caller, model)
            gates = [gate for gate in gates if gate is chosen.gate]
        if await _flush_caches(gates):
            return PlainTextResponse("Cache flushed.\n")
        message = "The cache cannot be flushed while requests are running or waiting.\n"
        return PlainTextResponse(message, status_code=400)

    @routes.get("/model_info", access=Access.KEY)
    @routes.get("/get_model_info", access=Access.KEY)
    async def get_model_info(http: Request, model: str | None = None) -> Response:
        named = await catalog.resolve(RequestContext.of(http).caller, model)
        return json_response(_model_info(named))

    @routes.get("/server_info", access=Access.KEY)
    @routes.get("/get_server_info", access=Access.KEY)
    async def get_server_info(http: Request, model: str | None = None) -> Response:
        named = await catalog.resolve(RequestContext.of(http).caller, model)
        server_info = {
            "version": version("rayloom"),
            "incremental_streaming_output": services.config.incremental_streaming_output,
        }
        return json_response(_model_info(named) | server_info)

    return routes


async def _flush_caches(gates: list[Gate]) -> bool:
    """Empties the prefix cache of every replica of these models. False if any is busy."""
    if any(gate.running for gate in gates):
        return False
    flushed: list[bool] = []
    for each in [each for gate in gates for each in gate.versions.open]:
        replicas = await each.replicas()
        flushed += await ask_every_replica(replicas.handle, Call(ReplicaCalls.flush_cache))
    return all(flushed)


def _model_info(model: NamedModel) -> dict[str, Any]:
    gate = model.gate
    return {
        "model_path": model.source,
        "tokenizer_path": model.source,
        "served_model_name": model.name,
        # A model's task and context length are unknown until it has loaded.
        "is_generation": gate.status.task in (None, "generate"),
        "context_length": gate.status.max_context or None,
    }
