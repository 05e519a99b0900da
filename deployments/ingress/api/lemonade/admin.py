"""Lemonade's pull, load and unload: the admin operations under other names."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Request, Response

from deployments.config import AnyCase, ModelConfig, Name, PositiveCount
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.lemonade.status import RECIPES, origin_of
from deployments.ingress.dispatch.catalog import not_found
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.body import read_body, validate
from deployments.ingress.http.errors import json_response, quote
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frame


class UnloadBody(Body):
    model_name: Name | None = None


class ModelBody(UnloadBody):
    checkpoint: Name | None = None
    recipe: Annotated[str, AnyCase] | None = None

    def find(self, gates: dict[str, Gate]) -> Gate | None:
        if self.recipe not in (None, *RECIPES):
            raise invalid(
                f"The recipe {quote(self.recipe)} is not available; use {' or '.join(RECIPES)}."
            )
        if self.model_name is None and self.checkpoint is None:
            raise invalid("Give model_name, or checkpoint with recipe.")
        if self.model_name is None:
            same = (gate for gate in gates.values() if gate.status.source == self.checkpoint)
            return next(
                (gate for gate in same if self.recipe in (None, origin_of(gate)["recipe"])),
                gates.get(self.checkpoint or ""),
            )
        gate = gates.get(self.model_name)
        if gate and self.checkpoint not in (None, gate.status.source):
            raise invalid(
                f"{quote(gate.name)} has the checkpoint {quote(gate.status.source)}, not {quote(self.checkpoint)}."
            )
        return gate

    def new_entry(self, load: str) -> ModelConfig:
        gpus = None if self.recipe is None else RECIPES.index(self.recipe)
        entry = {
            "name": self.model_name or self.checkpoint,
            "source": self.checkpoint,
            "load": load,
            "num_gpus": gpus,
        }
        return validate(entry, ModelConfig)


class PullBody(ModelBody):
    stream: bool = False


class LoadBody(ModelBody):
    max_new_tokens: PositiveCount | None = None
    max_prompt_length: PositiveCount | None = None
    reasoning: bool = False

    def options(self) -> dict[str, Any]:
        options = {
            "max_generation_tokens": self.max_new_tokens,
            "max_prompt_tokens": self.max_prompt_length,
        }
        return {
            name: value
            for name, value in (options | {"opens_thinking": self.reasoning}).items()
            if value
        }


@contextlib.contextmanager
def _as_422() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.failure.status not in (400, 404, 409):
            raise
        raise RequestError(replace(error.failure, status=422)) from None


def _success(message: str) -> Response:
    return json_response({"status": "success", "message": message})


def lemonade_admin_routes(services: Services) -> Routes:
    catalog = services.catalog
    control = services.control
    pull = services.pull
    routes = Routes()

    async def download(
        context: RequestContext, config: ModelConfig, is_new: bool
    ) -> AsyncIterator[dict[str, Any]]:
        reports = pull(config)
        while True:
            async with context.within_deadline():
                if (report := await anext(reports, None)) is None:
                    break
            percent = 100 * report.bytes_done // report.bytes_total if report.bytes_total else 0
            yield {
                "bytes_downloaded": report.bytes_done,
                "bytes_total": report.bytes_total,
                "percent": percent,
            }
        if is_new:  # it can then be listed, and a request loads it
            await control.administer(context, Call(AdminCalls.add_model, config))

    @routes.post("/pull", access=Access.ADMIN, body=PullBody)
    async def pull_model(http: Request) -> Response:
        with _as_422():
            body, context = await read_body(http, PullBody), RequestContext.of(http)
            await control.refresh()
            gate = body.find(catalog.all())
            config = body.new_entry("on_demand")
            if gate:
                status = gate.status
                config = ModelConfig(
                    name=gate.name,
                    source=status.source,
                    revision=status.revision,
                    draft_model=status.draft_model,
                )
            reports, message = (
                download(context, config, gate is None),
                f"Installed model: {config.name}",
            )
            if not body.stream:
                async for _ in reports:
                    pass
                return _success(message)

        async def frames() -> AsyncIterator[str]:
            async for report in reports:
                yield named_frame("progress", report)
            yield named_frame("complete", {"status": "success", "message": message, "percent": 100})

        return EventStream(
            frames(),
            lambda failure: named_frame("error", {"error": failure.message}),
            context.config.keep_alive_s,
        )

    @routes.post("/load", access=Access.ADMIN, body=LoadBody)
    async def load_model(http: Request) -> Response:
        with _as_422():
            body, context = await read_body(http, LoadBody), RequestContext.of(http)
            await control.refresh()
            gate = body.find(catalog.all())
            if gate is None and body.checkpoint is None:
                raise not_found(body.model_name or "")
            name = gate.name if gate else body.new_entry("manual").name
            if gate is None:
                await control.administer(
                    context, Call(AdminCalls.add_model, body.new_entry("manual"))
                )
            try:
                await control.administer(
                    context, Call(AdminCalls.load_model, name, None, None, body.options())
                )
            except RequestError as error:
                if (
                    gate is None and error.failure.code == "model_load_failed"
                ):  # so that a corrected request can follow
                    await control.administer(context, Call(AdminCalls.remove_model, name))
                raise
            return _success(f"Loaded model: {name}")

    @routes.post("/unload", access=Access.ADMIN, body=UnloadBody, body_required=False)
    async def unload_model(http: Request) -> Response:
        with _as_422():
            body, context = (
                await read_body(http, UnloadBody, required=False),
                RequestContext.of(http),
            )
            await control.refresh()
            loaded = [
                name
                for name, gate in catalog.all().items()
                if gate.status.state in ("serving", "loading")
            ]
            names = [body.model_name] if body.model_name else loaded
            for name in names:
                await control.administer(context, Call(AdminCalls.unload_model, name))
            return _success(f"Unloaded: {', '.join(names) or 'nothing was loaded'}")

    return routes
