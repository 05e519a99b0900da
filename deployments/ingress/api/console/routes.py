"""Serves the console's files. They hold nothing secret, so they need no key."""

from pathlib import Path

from fastapi import Request, Response
from starlette.responses import RedirectResponse

import deployments.console
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.route_table import no_route
from deployments.ingress.http.routes import Access, Routes

_STATIC_FOLDER = Path(deployments.console.__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# The last two directives make the browser refuse every way of turning a string into markup.
# So text from a model or a client cannot inject HTML into the console.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def console_routes(services: Services) -> Routes:
    routes = Routes()
    if not services.config.console:
        return routes
    # The files are read once, so that no path from a client ever reaches the file system.
    files = {
        path.relative_to(_STATIC_FOLDER).as_posix(): path.read_bytes()
        for path in _STATIC_FOLDER.rglob("*")
        if path.is_file()
    }
    page = files.pop("index.html")

    @routes.get("/", access=Access.PUBLIC, with_head=True, polled=True)
    async def console(http: Request) -> Response:
        RequestContext.of(http).reply_headers["content-security-policy"] = _CONTENT_SECURITY_POLICY
        return Response(page, media_type="text/html")

    @routes.get("/ui/{name:path}", access=Access.PUBLIC, polled=True)
    async def console_file(http: Request, name: str) -> Response:
        if not name:
            return RedirectResponse("../")
        if name not in files:
            raise no_route(http.scope)
        media_type = _MEDIA_TYPES.get(Path(name).suffix, "text/plain")
        return Response(files[name], media_type=media_type)

    return routes
