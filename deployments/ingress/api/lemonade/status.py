"""Lemonade's routes that any key may use: models, health, halt and stats."""

from typing import Any

from fastapi import APIRouter, Request, Response

from deployments.contracts.failures import Failure
from deployments.contracts.usage import Timing
from deployments.ingress.api.openai.models import model_routes
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext

LEMONADE_PREFIXES = ("/api/v0", "/api/v1")
LEMONADE_PATHS = [
    f"{base}/{name}"
    for base in LEMONADE_PREFIXES
    for name in ("pull", "load", "unload", "halt", "stats")
]
"""The routes whose errors are not OpenAI's."""
RECIPES = ("hf-cpu", "hf-dgpu")


def lemonade_error(failure: Failure) -> dict[str, Any]:
    return {"detail": failure.message}


def origin_of(gate: Gate) -> dict[str, Any]:
    return {"checkpoint": gate.status.source, "recipe": RECIPES[gate.status.on_gpu]}


def lemonade_routes(catalog: Catalog, activity: Activity) -> APIRouter:
    router = APIRouter(tags=["Lemonade"])
    router.include_router(model_routes(catalog, origin_of))

    @router.get("/health")
    @router.head("/health", include_in_schema=False)
    async def lemonade_health(http: Request) -> Response:
        key = RequestContext.of(http).key
        serving = sorted(catalog.serving(key), key=lambda gate: gate.serving_since) if key else []
        loaded = [{"model_name": gate.name} | origin_of(gate) for gate in serving]
        last = loaded[-1] if loaded else {}
        latest = {
            "checkpoint_loaded": last.get("checkpoint"),
            "model_loaded": last.get("model_name"),
        }
        return json_response({"status": "ok", "all_models_loaded": loaded} | latest)

    @router.get("/halt")
    async def halt(http: Request) -> Response:
        await activity.halt(RequestContext.of(http).caller.id)
        return json_response({"terminated": True})

    @router.get("/stats")
    async def stats(http: Request) -> Response:
        timing = await activity.last_timing(RequestContext.of(http).caller.id) or Timing()
        times = timing.later_tokens_s
        return json_response(
            {
                "time_to_first_token": timing.first_token_s,
                "tokens_per_second": len(times) / sum(times) if sum(times) else 0.0,
                "input_tokens": timing.usage.prompt_tokens,
                "output_tokens": timing.usage.completion_tokens,
                "decode_token_times": times,
            }
        )

    return router
