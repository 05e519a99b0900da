"""Lemonade's routes that need no admin key: health, halt and stats."""

from typing import Any

from fastapi import Request, Response

from deployments.contracts.usage import Timing
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.lemonade.models import checkpoint_and_recipe
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def _health(serving: list[Gate]) -> dict[str, Any]:
    """The fields that have room for only one model show the model that was loaded last."""
    oldest_first = sorted(serving, key=lambda gate: gate.serving_since)
    loaded = [{"model_name": gate.name} | checkpoint_and_recipe(gate) for gate in oldest_first]
    newest = loaded[-1] if loaded else {}
    return {
        "status": "ok",
        "all_models_loaded": loaded,
        "checkpoint_loaded": newest.get("checkpoint"),
        "model_loaded": newest.get("model_name"),
    }


def _stats(timing: Timing) -> dict[str, Any]:
    token_times_s = timing.later_tokens_s
    decode_s = sum(token_times_s)
    return {
        "time_to_first_token": timing.first_token_s,
        "tokens_per_second": len(token_times_s) / decode_s if decode_s else 0.0,
        "input_tokens": timing.usage.prompt_tokens,
        "output_tokens": timing.usage.completion_tokens,
        "decode_token_times": token_times_s,
    }


def lemonade_status_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.get("/health", access=Access.PUBLIC, with_head=True, polled=True)
    async def lemonade_health(http: Request) -> Response:
        key = RequestContext.of(http).key
        serving = services.catalog.serving(key) if key else []
        return json_response(_health(serving))

    @routes.get("/halt", access=Access.KEY)
    async def halt(http: Request) -> Response:
        await services.activity.halt(RequestContext.of(http).caller.id)
        return json_response({"terminated": True})

    @routes.get("/stats", access=Access.KEY)
    async def stats(http: Request) -> Response:
        timing = await services.activity.last_timing(RequestContext.of(http).caller.id)
        return json_response(_stats(timing or Timing()))

    return routes
