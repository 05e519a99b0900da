"""The ingress deployment and its FastAPI app."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from deployments.config import AppConfig
from deployments.ingress.admin import admin_routes
from deployments.ingress.auth import Authenticator
from deployments.ingress.background import Background
from deployments.ingress.catalog import Catalog
from deployments.ingress.gates import Gates, Handle
from deployments.ingress.guard import GuardMiddleware
from deployments.ingress.ledger import Ledger
from deployments.ingress.limits import Limiter
from deployments.ingress.link import ControlLink
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.observe import ObserveMiddleware
from deployments.ingress.operations import operation_routes
from deployments.ingress.protocols.anthropic.routes import anthropic_error, message_routes
from deployments.ingress.protocols.openai.chat import chat_routes
from deployments.ingress.protocols.openai.completions import completion_routes
from deployments.ingress.protocols.openai.models import model_routes
from deployments.ingress.protocols.responses.create import response_routes
from deployments.ingress.protocols.responses.stored import stored_response_routes
from deployments.ingress.protocols.tokenize import tokenize_routes
from deployments.ingress.records import Records
from deployments.ingress.relay import Relay
from deployments.ingress.routing import routing_error
from deployments.ingress.watch import Watch
from deployments.logs import configure_logging
from deployments.messages import REPORT_INTERVAL_S

_EXPOSED_HEADERS = [
    "retry-after",
    "x-request-id",
    *(f"x-ratelimit-{field}-{unit}" for field in ("limit", "remaining", "reset") for unit in ("requests", "tokens")),
]
_ERROR_FORMS = {"/v1/messages": anthropic_error}


class Ingress:
    async def __init__(self, config: AppConfig, control: Handle, models: list[Handle]) -> None:  # type: ignore[misc]
        """`models` only makes them part of the graph. Handles are looked up by name, as for added models."""
        configure_logging(config.log_level)
        self._config = config
        self._gates, self._ledger, self._metrics = Gates(), Ledger(), IngressMetrics()
        self._link = ControlLink(control, self._gates, self._ledger, self._metrics)
        self._background = Background(Records(self._link))
        self._watch = Watch(config.stall_timeout_s)
        self._watching = asyncio.create_task(self._watch.run())
        await self._link.sync()
        self._syncing = asyncio.create_task(self._link.run())
        if self._ledger.ingresses > 1:
            # An ingress that believes it is alone does not share its limits, so let the others hear of this one.
            await asyncio.sleep(1.5 * REPORT_INTERVAL_S)

    async def __del__(self) -> None:
        await self._background.drain()
        self._syncing.cancel()
        await self._link.sync(stopping=True)

    def __serve_build_asgi_app__(self) -> FastAPI:
        config, link = self._config, self._link
        catalog = Catalog(self._gates, link)
        relay = Relay(
            catalog,
            Limiter(self._ledger, link, config.max_concurrent_requests),
            self._ledger,
            self._metrics,
            self._watch,
        )
        # No /docs: that page loads its scripts from another site.
        app = FastAPI(
            title="Rayloom", version=version("rayloom"), docs_url=None, redoc_url=None, redirect_slashes=False
        )
        for routes in (chat_routes, completion_routes, tokenize_routes, message_routes):
            app.include_router(routes(relay))
        app.include_router(response_routes(relay, self._background))
        app.include_router(stored_response_routes(self._background.records))
        app.include_router(model_routes(catalog))
        app.include_router(operation_routes(catalog, link))
        app.include_router(admin_routes(link))
        app.exception_handler(HTTPException)(routing_error)
        # Innermost first. CORS lies outside the guard, so preflights need no key and errors carry its headers.
        app.add_middleware(GuardMiddleware, authenticator=Authenticator(config, link), error_forms=_ERROR_FORMS)
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.cors_origins,
            allow_methods=["GET", "HEAD", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
        app.add_middleware(ObserveMiddleware, config=config, metrics=self._metrics)
        return app
