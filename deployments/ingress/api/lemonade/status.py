"""Lemonade's routes that any key may use: models, health, halt and stats."""

from typing import Any

from fastapi import Request, Response

from deployments.contracts.failures import Failure
from deployments.contracts.usage import Timing
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.models import model_routes
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes

RECIPES = ("hf-cpu", "hf-dgpu")


def lemonade_error(failure: Failure) -> dict[str, Any]:
    return {"detail": failure.message}


def origin_of(gate: Gate) -> dict[str, Any]:
    return {"checkpoint": gate.status.source, "recipe": RECIPES[gate.status.on_gpu]}


def lemonade_model_routes(services: Services) -> Routes:
    return model_routes(services, origin_of)


def lemonade_routes(services: Services) -> Routes:
    catalog = services.catalog
    activity = services.activity
    routes = Routes()

    @routes.get("/health", access=Access.PUBLIC, with_head=True, polled=True)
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

    @routes.get("/halt", access=Access.KEY)
    async def halt(http: Request) -> Response:
        await activity.halt(RequestContext.of(http).caller.id)
        return json_response({"terminated": True})

    @routes.get("/stats", access=Access.KEY)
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

    return routes
