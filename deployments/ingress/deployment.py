"""The ingress deployment and its FastAPI app."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Match

from deployments.config import AppConfig
from deployments.generation import Failure
from deployments.ingress.body import quote
from deployments.ingress.catalog import Catalog, Handle
from deployments.ingress.errors import error_response
from deployments.ingress.exchange import ExchangeMiddleware
from deployments.ingress.operations import operation_routes
from deployments.ingress.protocols.openai.chat import chat_routes
from deployments.ingress.protocols.openai.completions import completion_routes
from deployments.ingress.protocols.openai.models import model_routes
from deployments.ingress.protocols.tokenize import tokenize_routes
from deployments.ingress.relay import Relay


class Ingress:
    async def __init__(self, config: AppConfig, control: Handle, models: dict[str, Handle]) -> None:  # type: ignore[misc]
        self._config = config
        self._catalog = Catalog(config, control, models)
        self._follower = asyncio.create_task(self._catalog.follow_control())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._config, self._catalog)


def build_app(config: AppConfig, catalog: Catalog) -> FastAPI:
    # No /docs: that page loads its scripts from another site.
    app = FastAPI(title="Rayloom", version=version("rayloom"), docs_url=None, redoc_url=None, redirect_slashes=False)
    relay = Relay(catalog)
    for routes in (chat_routes, completion_routes, tokenize_routes):
        app.include_router(routes(relay))
    app.include_router(model_routes(catalog))
    app.include_router(operation_routes(catalog))
    app.add_middleware(ExchangeMiddleware, config=config)
    app.exception_handler(HTTPException)(_routing_error)
    return app


async def _routing_error(request: Request, error: HTTPException) -> Response:
    path = quote(request.scope["path"])
    if error.status_code != 405:
        return error_response(Failure(error.status_code, f"There is no route {path}.", "unknown_url"))
    # Starlette lists only the methods of the first route that has this path.
    allowed = ", ".join(method for method in ("GET", "HEAD", "POST", "DELETE") if _is_routed(request, method))
    response = error_response(Failure(405, f"{path} takes {allowed}, not {request.method}.", "method_not_allowed"))
    response.headers["Allow"] = allowed
    return response


def _is_routed(request: Request, method: str) -> bool:
    scope = {"type": "http", "path": request.scope["path"], "root_path": request.scope["root_path"], "method": method}
    return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)
