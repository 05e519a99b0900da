"""Declares the admin API."""

from deployments.ingress.api.admin.routes import admin_routes
from deployments.ingress.api.descriptor import WireProtocol

ADMIN = WireProtocol("Admin", (admin_routes,))
