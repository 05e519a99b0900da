"""SGLang's routes for health, aborting, the cache and information."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from deployments.contracts.actors import ReplicaCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.common.fields import Body
from deployments.ingress.dispatch.activity import Activity, ask_every_replica
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.probe import Prober
from deployments.ingress.http.body import documented_body, read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext

_INFO_PATHS = ("/model_info", "/get_model_info", "/server_info", "/get_server_info")
SGLANG_PATHS = ("/generate", "/health_generate", "/abort_request", "/flush_cache", *_INFO_PATHS)


class AbortBody(Body):
    rid: str = ""
    abort_all: bool = False


def sglang_routes(catalog: Catalog, activity: Activity, prober: Prober) -> APIRouter:
    router = APIRouter(tags=["SGLang"])

    @router.get("/health_generate")
    @router.head("/health_generate", include_in_schema=False)
    async def health_generate() -> Response:
        return Response(status_code=200 if await prober.engines_answer() else 503)

    @router.post("/abort_request", openapi_extra=documented_body(AbortBody))
    async def abort_request(http: Request) -> Response:
        body = await read_body(http, AbortBody)
        if body.rid or body.abort_all:
            await activity.halt(
                RequestContext.of(http).caller.id, None if body.abort_all else body.rid
            )
        return Response()

    @router.get("/flush_cache")
    @router.post("/flush_cache")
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

    @router.get("/model_info")
    @router.get("/get_model_info")
    async def get_model_info(http: Request, model: str | None = None) -> Response:
        return json_response(await model_info(http, model))

    @router.get("/server_info")
    @router.get("/get_server_info")
    async def get_server_info(http: Request, model: str | None = None) -> Response:
        incremental = RequestContext.of(http).config.incremental_streaming_output
        own = {"version": version("rayloom"), "incremental_streaming_output": incremental}
        return json_response(await model_info(http, model) | own)

    return router
