"""/admin/keys: list, create, change, rotate and revoke API keys.

The bodies are config `Section`s, which refuse unknown fields. A misspelled limit is then an error,
where it would otherwise make a key without that limit.
"""

import re
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import Field, SkipValidation

from deployments.config import KeyLimits
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import invalid
from deployments.contracts.keys import Key, KeyTerms, hash_key
from deployments.ingress.access.accounts import Account
from deployments.ingress.access.auth import limits_in_force
from deployments.ingress.api.admin.budgets import budget_remaining
from deployments.ingress.api.admin.key_warnings import (
    unknown_models,
    useless_settings,
    weak_secret,
    with_warnings,
)
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body, validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import Amount, Name, PositiveAmount, Section

_IMPORTABLE_SECRET = re.compile(r"[!-~]{16,512}")
_LONGEST_GRACE_S = 366 * 86400


class KeyQuery(Section):
    """The query parameters of the list of keys."""

    include_revoked: bool = False


class NewKey(KeyTerms, KeyLimits):
    """A key to create, with its limits. `key` is a secret to import."""

    name: Name
    admin: bool = False
    weight: PositiveAmount = 1
    # `imported_secret` checks this field, because a validation error would quote the value.
    key: SkipValidation[str | None] = Field(default=None, repr=False, exclude=True)

    def terms(self) -> KeyTerms:
        return KeyTerms(**self.model_dump(include=set(KeyTerms.model_fields)))

    def imported_secret(self) -> str | None:
        if self.key is None:
            return None
        if not isinstance(self.key, str) or not _IMPORTABLE_SECRET.fullmatch(self.key.strip()):
            raise invalid("key: should be 16 to 512 ASCII characters, with no spaces.", "key")
        return self.key.strip()


class KeyChange(KeyTerms, KeyLimits):
    """The fields of a key to change. Null clears a field, and a field left out stays as it is."""

    null_clears = (*KeyLimits.model_fields, "expires_at", "team", "metadata")
    name: Name | None = None
    weight: PositiveAmount | None = None


class Rotation(Section):
    """For how many seconds the key's earlier secrets go on working."""

    grace_s: Annotated[Amount, Field(le=_LONGEST_GRACE_S)] = 0


def _key_object(key: Key, services: Services) -> dict[str, Any]:
    account = Account(key.id, "key", limits_in_force(key, services.config.key_defaults))
    return {
        "id": key.id,
        "name": key.name,
        "admin": key.admin,
        "weight": key.weight,
        **key.limits.model_dump(mode="json"),
        "budget_remaining": budget_remaining(services.dispatcher.limiter, account),
        "team": key.team.id if key.team else None,
        "expires_at": key.expires_at,
        "disabled": key.disabled,
        "metadata": key.metadata or {},
        "source": key.source,
        "created": key.created,
        "revoked": key.revoked,
        "error": key.error,
    }


def key_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/keys")

    @routes.get("", access=Access.ADMIN, query=KeyQuery)
    async def list_keys(http: Request) -> Response:
        # Other parameters are ignored, as a client may add its own to get past a cache.
        given = {"include_revoked": http.query_params.get("include_revoked")}
        call = Call(AdminCalls.list_keys, validate(given, KeyQuery).include_revoked)
        keys = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response(
            {"object": "list", "data": [_key_object(key, services) for key in keys]}
        )

    @routes.post("", access=Access.ADMIN, body=NewKey)
    async def create_key(http: Request) -> Response:
        body = await read_body(http, NewKey)
        imported = body.imported_secret()
        call = Call(
            AdminCalls.create_key,
            body.name,
            body.admin,
            body.only_limits(),
            body.weight,
            body.terms(),
            imported_hash=hash_key(imported) if imported else None,
        )
        key, secret = await control.administer(RequestContext.of(http), call)
        warnings = unknown_models(body.models, services.catalog) + useless_settings(key)
        if imported:
            warnings += weak_secret(imported)
        return json_response(with_warnings(_key_object(key, services) | {"key": secret}, warnings))

    @routes.post("/{key_id}", access=Access.ADMIN, body=KeyChange)
    async def change_key(http: Request, key_id: str) -> Response:
        body = await read_body(http, KeyChange)
        call = Call(AdminCalls.change_key, key_id, body.model_dump(mode="json", exclude_unset=True))
        key = await control.administer(RequestContext.of(http), call)
        warnings = unknown_models(body.models, services.catalog) + useless_settings(key)
        return json_response(with_warnings(_key_object(key, services), warnings))

    @routes.post("/{key_id}/rotate", access=Access.ADMIN, body=Rotation)
    async def rotate_key(http: Request, key_id: str) -> Response:
        body = await read_body(http, Rotation, required=False)
        call = Call(AdminCalls.rotate_key, key_id, body.grace_s)
        secret = await control.administer(RequestContext.of(http), call)
        return json_response({"id": key_id, "key": secret})

    @routes.delete("/{key_id}", access=Access.ADMIN)
    async def revoke_key(http: Request, key_id: str) -> Response:
        await control.administer(RequestContext.of(http), Call(AdminCalls.revoke_key, key_id))
        return json_response({"status": "revoked", "id": key_id})

    return routes
