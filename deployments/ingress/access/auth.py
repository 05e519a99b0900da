"""Who is calling, and whether they may. Every route is closed unless it is listed here."""

import asyncio
from dataclasses import replace

from starlette.requests import Request

from deployments.config import AppConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key, hash_key
from deployments.ingress.api.console.routes import is_console_path
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.http.addresses import is_loopback, listens_only_on_loopback, names_loopback
from deployments.ingress.http.routing import route_path

_KEYLESS = Key("keyless", "keyless", admin=True, source="keyless")
_LEMONADE = ("/api/v0", "/api/v1")
PROBES = {"/health", "/ready", "/health_generate", *(f"{base}/health" for base in _LEMONADE)}
_ADMIN = (
    "/admin",
    "/flush_cache",
    *(f"{base}/{name}" for base in _LEMONADE for name in ("pull", "load", "unload")),
)


class Authenticator:
    def __init__(self, config: AppConfig, control: ControlClient) -> None:
        self._config = config
        self._control = control
        self._public = PROBES | ({"/metrics"} if config.public_metrics else set())
        self._loopback_ports: dict[int, bool] = {}

    async def authorize(self, request: Request) -> Key | None:
        """The caller's key with its limits filled in. None only on a public route."""
        path = route_path(request)
        if self._config.console and is_console_path(path):
            return None
        try:
            key = await self._identify(request, ask_control=path not in self._public)
        except RequestError:
            if path in self._public:
                return None
            raise
        if path.startswith(_ADMIN) and not key.admin:
            raise RequestError(Failure(403, "This route needs an admin key.", "admin_key_required"))
        return replace(
            key,
            limits=self._config.key_defaults.model_copy(
                update=key.limits.model_dump(exclude_none=True)
            ),
        )

    async def _identify(self, request: Request, ask_control: bool) -> Key:
        if self._control.keys is None and ask_control:
            await self._control.refresh()
        if self._control.keys is None:
            message = "The server has not learned its keys yet. If this lasts, its log says why."
            raise RequestError(Failure(503, message, "starting", retry_after_s=2))
        if self._config.auth == "disabled":
            return _KEYLESS
        hashes = list(map(hash_key, _presented(request)))
        # The key may have been created a moment ago, through another ingress.
        if hashes and ask_control and self._control.keys.ever_had_key and not self._known(hashes):
            await self._control.refresh()
        if key := self._known(hashes):
            return key
        if not self._control.keys.ever_had_key:
            await self._require_local(request)
            return _KEYLESS
        if not self._control.keys.by_hash:
            raise _refused(
                "This server has had keys, and now has none. Set RAYLOOM_ADMIN_KEYS.",
                "invalid_api_key",
            )
        if hashes:
            raise _refused("The API key is wrong or has been revoked.", "invalid_api_key")
        raise _refused(
            "Send an API key, as Authorization: Bearer KEY or x-api-key: KEY.", "missing_api_key"
        )

    def _known(self, hashes: list[str]) -> Key | None:
        keys = self._control.keys.by_hash if self._control.keys else {}
        return next((keys[digest] for digest in hashes if digest in keys), None)

    async def _require_local(self, request: Request) -> None:
        """Host and Origin matter because any web page can make a browser call a loopback server."""
        local_address, port = request.scope.get("server") or (None, 0)
        if is_loopback(local_address) and port not in self._loopback_ports:
            self._loopback_ports[port] = await asyncio.to_thread(listens_only_on_loopback, port)
        if not is_loopback(local_address) or not self._loopback_ports[port]:
            message = "This server listens beyond loopback, so it needs keys: set RAYLOOM_ADMIN_KEYS, or auth: disabled."
            raise _refused(message, "missing_api_key")
        host, origin = (
            request.headers.get("host", "").lower(),
            request.headers.get("origin", "").lower(),
        )
        if not names_loopback(host):
            raise _refused(
                "Without keys, this server answers only to a loopback Host.", "missing_api_key"
            )
        if origin and (
            origin == "*"
            or origin not in (f"http://{host}", f"https://{host}", *self._config.cors_origins)
        ):
            message = "Without keys, this server answers only its own pages and those named in cors_origins."
            raise RequestError(Failure(403, message, "foreign_origin"))


def _presented(request: Request) -> list[str]:
    """Both headers count, as some SDKs fill the one they do not use with a placeholder."""
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    candidates = token if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")
    return [candidate.strip() for candidate in candidates if candidate.strip()]


def _refused(message: str, code: str) -> RequestError:
    return RequestError(Failure(401, message, code))
