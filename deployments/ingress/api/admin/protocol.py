"""Declares the admin API."""

from deployments.ingress.api.admin.adapters import adapter_admin_routes
from deployments.ingress.api.admin.aliases import alias_admin_routes
from deployments.ingress.api.admin.audit import audit_routes
from deployments.ingress.api.admin.keys import key_routes
from deployments.ingress.api.admin.models import model_admin_routes
from deployments.ingress.api.admin.own_key import own_key_routes
from deployments.ingress.api.admin.teams import team_routes
from deployments.ingress.api.admin.usage import own_usage_routes, usage_routes
from deployments.ingress.api.batches.batches import batch_admin_routes
from deployments.ingress.api.descriptor import WireProtocol

ADMIN = WireProtocol(
    "Admin",
    (
        model_admin_routes,
        adapter_admin_routes,
        alias_admin_routes,
        key_routes,
        team_routes,
        usage_routes,
        audit_routes,
        batch_admin_routes,
    ),
    prefixes=("/admin",),
)
USAGE = WireProtocol("Usage", (own_key_routes, own_usage_routes), prefixes=("/v1",))
