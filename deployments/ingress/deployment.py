"""The ingress deployment and its FastAPI app."""

import asyncio
from importlib.metadata import version
from typing import final

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from deployments.config import AppConfig
from deployments.contracts.actors import IngressCalls
from deployments.contracts.reports import REPORT_INTERVAL_S
from deployments.contracts.usage import Timing
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter
from deployments.ingress.api.admin.routes import admin_routes
from deployments.ingress.api.anthropic.routes import anthropic_error, message_routes
from deployments.ingress.api.assistants.assistants import assistant_routes
from deployments.ingress.api.assistants.runs import run_routes
from deployments.ingress.api.assistants.threads import thread_routes
from deployments.ingress.api.console.routes import console_routes
from deployments.ingress.api.lemonade.admin import Pull, lemonade_admin_routes
from deployments.ingress.api.lemonade.status import (
    LEMONADE_PATHS,
    LEMONADE_PREFIXES,
    lemonade_error,
    lemonade_routes,
)
from deployments.ingress.api.openai.chat import chat_routes
from deployments.ingress.api.openai.completions import completion_routes
from deployments.ingress.api.openai.models import model_routes
from deployments.ingress.api.operations.routes import operation_routes
from deployments.ingress.api.responses.create import response_routes
from deployments.ingress.api.responses.stored import stored_response_routes
from deployments.ingress.api.retrieval.routes import retrieval_routes
from deployments.ingress.api.sglang.generate import generate_routes
from deployments.ingress.api.sglang.items import sglang_error
from deployments.ingress.api.sglang.server import SGLANG_PATHS, sglang_routes
from deployments.ingress.api.tokenize.routes import tokenize_routes
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.dispatch.gates import Gates, Handle
from deployments.ingress.dispatch.probe import Prober
from deployments.ingress.dispatch.stalls import StallDetector
from deployments.ingress.http.routing import routing_error
from deployments.ingress.jobs.background import Background
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.middleware.access_check import GuardMiddleware
from deployments.ingress.middleware.observe import ObserveMiddleware
from deployments.logs import configure_logging

_EXPOSED_HEADERS = [
    "retry-after",
    "x-request-id",
    *(
        f"x-ratelimit-{field}-{unit}"
        for field in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens")
    ),
]
_ERROR_FORMS = (
    {"/v1/messages": anthropic_error}
    | dict.fromkeys(SGLANG_PATHS, sglang_error)
    | dict.fromkeys(LEMONADE_PATHS, lemonade_error)
)


@final
class Ingress(IngressCalls):
    async def __init__(
        self, config: AppConfig, control_handle: Handle, models: list[Handle], pull: Pull
    ) -> None:  # type: ignore[misc]
        """`models` only makes them part of the graph. Handles are looked up by name, as for added models."""
        configure_logging(config.log_level)
        self._config, self._pull, self._activity = config, pull, Activity()
        self._gates, self._ledger, self._metrics = Gates(), Ledger(), IngressMetrics()
        self._control = ControlClient(control_handle, self._gates, self._ledger, self._metrics)
        self._background = Background(Records(self._control))
        self._stalls = StallDetector(self._control.id, config.stall_timeout_s)
        self._stall_checks = asyncio.create_task(self._stalls.run())
        await self._control.sync()
        self._syncing = asyncio.create_task(self._control.run())
        if self._ledger.ingresses > 1:
            # An ingress that believes it is alone does not share its limits, so let the others hear of this one.
            await asyncio.sleep(1.5 * REPORT_INTERVAL_S)

    async def __del__(self) -> None:
        await self._background.drain()
        self._syncing.cancel()
        await self._control.sync(stopping=True)

    async def halt_here(self, key_id: str, name: str | None) -> int:
        return self._activity.halt_here(key_id, name)

    async def last_timing_here(self, key_id: str) -> Timing | None:
        return self._activity.last_timing_here(key_id)

    def __serve_build_asgi_app__(self) -> FastAPI:
        config, control = self._config, self._control
        catalog = Catalog(self._gates, control)
        dispatcher = Dispatcher(
            catalog,
            Limiter(self._ledger, control, config.max_concurrent_requests),
            self._ledger,
            self._metrics,
            self._stalls,
            self._activity,
        )
        # No /docs: that page loads its scripts from another site.
        app = FastAPI(
            title="Rayloom",
            version=version("rayloom"),
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
        )
        prober, background = Prober(catalog, self._stalls, config), self._background
        openai = (
            chat_routes(dispatcher),
            completion_routes(dispatcher),
            response_routes(dispatcher, background),
        )
        for router in (*openai, stored_response_routes(background.records)):
            for prefix in ("/v1", *LEMONADE_PREFIXES):
                app.include_router(router, prefix=prefix)
        app.include_router(model_routes(catalog), prefix="/v1")
        for prefix in LEMONADE_PREFIXES:
            app.include_router(lemonade_routes(catalog, self._activity), prefix=prefix)
            app.include_router(lemonade_admin_routes(catalog, control, self._pull), prefix=prefix)
        for router in (
            tokenize_routes(dispatcher),
            retrieval_routes(dispatcher),
            message_routes(dispatcher),
            run_routes(dispatcher, background),  # before the threads, whose id could be "runs"
            assistant_routes(background.records, catalog),
            thread_routes(background.records),
            generate_routes(dispatcher),
            sglang_routes(catalog, self._activity, prober),
            operation_routes(catalog, control, prober),
            admin_routes(control),
        ):
            app.include_router(router)
        if config.console:
            app.include_router(console_routes())
        app.exception_handler(HTTPException)(routing_error)
        # Innermost first. CORS lies outside the guard, so preflights need no key and errors carry its headers.
        app.add_middleware(
            GuardMiddleware, authenticator=Authenticator(config, control), error_forms=_ERROR_FORMS
        )
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.cors_origins,
            allow_methods=["GET", "HEAD", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
        app.add_middleware(ObserveMiddleware, config=config, metrics=self._metrics)
        return app
