"""Lemonade's pull, load and unload, which are the admin operations under other names."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response

from deployments.config import ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import PullProgress
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.lemonade.body import LemonadeLoadBody, PullBody, UnloadBody
from deployments.ingress.api.lemonade.errors import mistakes_as_422
from deployments.ingress.dispatch.gates import Gate, not_found
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frame


def lemonade_admin_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/pull", access=Access.ADMIN, body=PullBody)
    async def pull_model(http: Request) -> Response:
        context = RequestContext.of(http)
        with mistakes_as_422():
            body = await read_body(http, PullBody)
            gate = body.find(await _current_models(services))
            config = _download_config(gate) if gate else body.new_model_config(load="on_demand")
            reports = _download(services, context, config, gate)
            outcome = _success(f"Installed model: {config.name}")
            if body.stream:
                frames = _progress_frames(reports, outcome)
                return EventStream(frames, _failure_frame, context.config.keep_alive_s)
            async for _ in reports:
                pass
        return json_response(outcome)

    @routes.post("/load", access=Access.ADMIN, body=LemonadeLoadBody)
    async def load_model(http: Request) -> Response:
        context = RequestContext.of(http)
        with mistakes_as_422():
            body = await read_body(http, LemonadeLoadBody)
            gate = body.find(await _current_models(services))
            if gate:
                name = gate.name
                await _load(services, context, name, body)
            else:
                name = await _add_and_load(services, context, body)
        return json_response(_success(f"Loaded model: {name}"))

    @routes.post("/unload", access=Access.ADMIN, body=UnloadBody, body_required=False)
    async def unload_model(http: Request) -> Response:
        context = RequestContext.of(http)
        with mistakes_as_422():
            body = await read_body(http, UnloadBody, required=False)
            gates = await _current_models(services)
            names = [body.model_name] if body.model_name else _loaded_names(gates)
            for name in names:
                await services.control.administer(context, Call(AdminCalls.unload_model, name))
        unloaded = ", ".join(names) or "nothing was loaded"
        return json_response(_success(f"Unloaded: {unloaded}"))

    return routes


def _success(message: str) -> dict[str, Any]:
    return {"status": "success", "message": message}


async def _current_models(services: Services) -> dict[str, Gate]:
    """The gate for each name. An adapter's is its base's, so loading one loads the base."""
    # Another ingress may just have added or loaded a model.
    await services.control.refresh()
    return {model.name: model.gate for model in services.catalog.all()}


def _loaded_names(gates: dict[str, Gate]) -> list[str]:
    models = [gate for name, gate in gates.items() if name == gate.name]
    return [gate.name for gate in models if gate.status.state in ("serving", "loading")]


async def _load(
    services: Services, context: RequestContext, name: str, body: LemonadeLoadBody
) -> None:
    options = body.load_options()
    call = Call(AdminCalls.load_model, name, min_replicas=None, max_replicas=None, options=options)
    await services.control.administer(context, call)


async def _add_and_load(services: Services, context: RequestContext, body: LemonadeLoadBody) -> str:
    """Loads a model that the server does not have yet, and returns its name."""
    if body.checkpoint is None:
        raise not_found(body.model_name or "")
    config = body.new_model_config(load="manual")
    await services.control.administer(context, Call(AdminCalls.add_model, config))
    try:
        await _load(services, context, config.name, body)
    except RequestError as error:
        if error.failure.code == "model_load_failed":
            # Removing the model frees its name, so that the client can send a corrected request.
            await services.control.administer(context, Call(AdminCalls.remove_model, config.name))
        raise
    return config.name


def _download_config(gate: Gate) -> ModelConfig:
    """The part of a known model's entry that says which files to download."""
    return ModelConfig(
        name=gate.name,
        source=gate.status.source,
        revision=gate.status.revision,
        draft_model=gate.status.draft_model,
    )


async def _download(
    services: Services, context: RequestContext, config: ModelConfig, gate: Gate | None
) -> AsyncIterator[PullProgress]:
    """Downloads a model. A new model, which has no gate, is then added to load on demand."""
    pinned = gate.status.commits if gate else {}
    reports = services.pull(config, pinned)
    while True:
        async with context.within_deadline():
            report = await anext(reports, None)
        if report is None:
            break
        yield report
    if gate is None:
        await services.control.administer(context, Call(AdminCalls.add_model, config))


async def _progress_frames(
    reports: AsyncIterator[PullProgress], outcome: dict[str, Any]
) -> AsyncIterator[str]:
    async for report in reports:
        percent = 100 * report.bytes_done // report.bytes_total if report.bytes_total else 0
        progress = {
            "bytes_downloaded": report.bytes_done,
            "bytes_total": report.bytes_total,
            "percent": percent,
        }
        yield named_frame("progress", progress)
    yield named_frame("complete", outcome | {"percent": 100})


def _failure_frame(failure: Failure) -> str:
    return named_frame("error", {"error": failure.message})
