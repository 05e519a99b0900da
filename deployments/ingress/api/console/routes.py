"""Serves the console's files. They hold nothing secret, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from deployments import console
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routing import route_path

_FOLDER = Path(console.__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# Trusted types make the browser refuse every way of turning a string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)


def is_console_path(path: str) -> bool:
    return path in ("", "/") or path.startswith("/ui/")


def console_routes() -> APIRouter:
    router = APIRouter(tags=["Console"])
    # Read once, so that no path from a client ever reaches the file system.
    files = {
        path.relative_to(_FOLDER).as_posix(): path.read_bytes()
        for path in _FOLDER.rglob("*")
        if path.is_file()
    }
    page = files.pop("index.html")

    @router.get("/", name="console")
    @router.head("/", include_in_schema=False)
    async def console_page(http: Request) -> Response:
        if not route_path(
            http
        ):  # below a route prefix, the page's relative links need the last slash
            return _redirect(f"./{http.scope['path'].rpartition('/')[2]}/")
        RequestContext.of(http).reply_headers["content-security-policy"] = _POLICY
        return Response(page, media_type="text/html")

    @router.get("/ui/{name:path}")
    async def console_file(name: str) -> Response:
        if not name:
            return _redirect("../")
        if name not in files:
            raise HTTPException(404)
        return Response(files[name], media_type=_TYPES.get(Path(name).suffix, "text/plain"))

    return router


def _redirect(location: str) -> Response:
    return Response(status_code=307, headers={"location": location})
