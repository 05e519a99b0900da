"""Finds the key that a request presents, and holds it to the route's access level."""

import asyncio
import time
from dataclasses import replace

from starlette.requests import Request

from deployments.config import AppConfig, KeyLimits
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key, KeySet, hash_key
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.http.addresses import is_loopback, listens_only_on_loopback, names_loopback
from deployments.ingress.http.routes import Access

_KEYLESS = Key("keyless", "keyless", admin=True, source="keyless")
"""Stands for the caller when auth is disabled, or on a loopback server that never had a key."""
ADMIN_KEY_REQUIRED = Failure(403, "This route needs an admin key.", "admin_key_required")
_KEYS_UNKNOWN = Failure(
    503,
    "The server has not learned its keys yet. If this lasts, its log says why.",
    "starting",
    retry_after_s=2,
)
# This is not a 401, because the key may be valid, and a retry may reach a release that can read it.
_KEY_UNREADABLE = Failure(
    503,
    "This server cannot read the API key's stored settings, which are corrupt or from a newer "
    "release. An admin can see why in GET /admin/keys.",
    "key_unreadable",
)
_WRONG_KEY = Failure(401, "The API key is wrong or has been revoked.", "invalid_api_key")
_SCRAPES_ONLY = Failure(403, "This key opens only /metrics.", "metrics_key")
_KEY_DISABLED = Failure(401, "The API key is disabled.", "key_disabled")
_KEY_EXPIRED = Failure(401, "The API key has expired.", "key_expired")


class KeyRefusedError(RequestError):
    """Refuses a key that is known, so that the access log and the audit log can name it."""

    def __init__(self, failure: Failure, key: Key) -> None:
        super().__init__(failure)
        self.key = key


class Authenticator:
    """Decides from the keys that Control last sent, so a request seldom waits for Control."""

    def __init__(self, config: AppConfig, control: ControlClient) -> None:
        self._config = config
        self._control = control
        self._is_loopback_only: dict[int, bool] = {}
        """By port. The answer is kept because listing the system's sockets is slow."""
        self._completed: dict[str, Key] = {}
        """By id, the keys of `_completed_from` with the default limits filled in."""
        self._completed_from: KeySet | None = None

    async def authorize(self, request: Request, access: Access) -> Key | None:
        """The caller's key, with the default limits filled in. None only on a public route."""
        try:
            # A health check must answer at once, so a public route never waits for Control.
            key = await self._identify(request, may_ask_control=access != Access.PUBLIC)
        except RequestError:
            if access == Access.PUBLIC:
                return None
            raise
        if access == Access.ADMIN and not key.admin:
            raise KeyRefusedError(ADMIN_KEY_REQUIRED, key)
        if key.scrapes_only and access == Access.PUBLIC:
            return None
        if key.scrapes_only and access != Access.SCRAPE:
            raise KeyRefusedError(_SCRAPES_ONLY, key)
        return self._with_default_limits(key)

    async def key_by_id(self, key_id: str) -> Key:
        """The key of an adopted job, as it is now. Raises if it is no longer in force."""
        await self._control.refresh()
        return self.key_in_force(key_id)

    def key_in_force(self, key_id: str) -> Key:
        """As `key_by_id`, from the keys that Control last sent. A batch asks for each line."""
        keys = self._control.keys
        if keys is None:
            raise RequestError(_KEYS_UNKNOWN)
        key = self._completed.get(key_id) if self._completed_from is keys else None
        if key is None:
            known = keys.all()
            if self._config.auth == "disabled" or not keys.ever_had_key:
                known.append(_KEYLESS)
            key = next((key for key in known if key.id == key_id), None)
        if key is None:
            raise _unauthorized("The API key is no longer in force.", "invalid_api_key")
        if key.error:
            raise RequestError(_KEY_UNREADABLE)
        if refusal := _refusal(key):
            raise RequestError(refusal)
        return self._with_default_limits(key)

    def _with_default_limits(self, key: Key) -> Key:
        if self._completed_from is not self._control.keys:
            self._completed_from = self._control.keys
            self._completed = {}
        if key.id not in self._completed:
            limits = limits_in_force(key, self._config.key_defaults)
            self._completed[key.id] = replace(key, limits=limits, grace_ends_at=None)
        return self._completed[key.id]

    async def _identify(self, request: Request, may_ask_control: bool) -> Key:
        if self._control.keys is None and may_ask_control:
            # Control may have started since this ingress last tried to reach it.
            await self._control.wait_for_sync()
        keys = self._control.keys
        if keys is None:
            raise RequestError(_KEYS_UNKNOWN)
        if self._config.auth == "disabled":
            return _KEYLESS
        hashes = [hash_key(secret) for secret in _presented_secrets(request)]
        if key := _find(keys, hashes):
            return key
        if hashes and keys.ever_had_key and may_ask_control:
            # The key may have been created or enabled a moment ago, through another ingress.
            await self._control.refresh()
            keys = self._control.keys or keys
        if key := _find(keys, hashes):
            return key
        if any(digest in keys.unreadable for digest in hashes):
            raise RequestError(_KEY_UNREADABLE)
        if not keys.ever_had_key:
            await self._require_loopback_server(request)
            self._require_local_page(request)
            return _KEYLESS
        raise _no_valid_key(keys, hashes)

    async def _require_loopback_server(self, request: Request) -> None:
        local_address, port = request.scope.get("server") or (None, 0)
        if is_loopback(local_address):
            if port not in self._is_loopback_only:
                answer = await asyncio.to_thread(listens_only_on_loopback, port)
                self._is_loopback_only[port] = answer
            if self._is_loopback_only[port]:
                return
        raise _unauthorized(
            "This server listens beyond loopback, so it needs keys: "
            "set RAYLOOM_ADMIN_KEYS, or auth: disabled.",
            "missing_api_key",
        )

    def _require_local_page(self, request: Request) -> None:
        """Any web page can make a browser call a loopback server. Host and Origin give it away."""
        host = request.headers.get("host", "").lower()
        if not names_loopback(host):
            message = "Without keys, this server answers only to a loopback Host."
            raise _unauthorized(message, "missing_api_key")
        origin = request.headers.get("origin", "").lower()
        trusted = {f"http://{host}", f"https://{host}", *self._config.cors_origins} - {"*"}
        if origin and origin not in trusted:
            message = (
                "Without keys, this server answers only its own pages "
                "and those named in cors_origins."
            )
            raise RequestError(Failure(403, message, "foreign_origin"))


def _presented_secrets(request: Request) -> list[str]:
    """Both headers count, because some SDKs put a placeholder in the one that they do not use."""
    candidates = []
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "bearer":
        candidates.append(token.strip())
    candidates.append(request.headers.get("x-api-key", "").strip())
    return [candidate for candidate in candidates if candidate]


def limits_in_force(key: Key, defaults: KeyLimits) -> KeyLimits:
    """The key's own limits or else the defaults, with only the models that its team may use."""
    own_limits = {name: value for name, value in key.limits if value is not None}
    limits = defaults.model_copy(update=own_limits)
    if key.team is None or key.team.limits.models is None:
        return limits
    models = key.team.limits.models
    if limits.models is not None:
        models = [name for name in limits.models if name in models]
    return limits.model_copy(update={"models": models})


def _refusal(key: Key) -> Failure | None:
    """Times are checked here and not in Control, so that they hold while Control is away."""
    if key.grace_ends_at is not None and key.grace_ends_at <= time.time():
        return _WRONG_KEY
    if key.disabled:
        return _KEY_DISABLED
    if key.expires_at is not None and key.expires_at <= time.time():
        return _KEY_EXPIRED
    return None


def _find(keys: KeySet, hashes: list[str]) -> Key | None:
    """The first of the presented keys that is in force."""
    for digest in hashes:
        key = keys.by_hash.get(digest)
        if key and not _refusal(key):
            return key
    return None


def _no_valid_key(keys: KeySet, hashes: list[str]) -> RequestError:
    if not keys.by_hash:
        message = "This server has had keys, and now has none. Set RAYLOOM_ADMIN_KEYS."
        return _unauthorized(message, "invalid_api_key")
    for digest in hashes:
        if digest in keys.by_hash and (refusal := _refusal(keys.by_hash[digest])):
            return KeyRefusedError(refusal, keys.by_hash[digest])
    if hashes:
        return RequestError(_WRONG_KEY)
    message = "Send an API key, as Authorization: Bearer KEY or x-api-key: KEY."
    return _unauthorized(message, "missing_api_key")


def _unauthorized(message: str, code: str) -> RequestError:
    return RequestError(Failure(401, message, code))
