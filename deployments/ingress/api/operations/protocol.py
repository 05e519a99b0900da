"""Declares the routes for health checks and monitoring."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.operations.routes import operation_routes

OPERATIONS = WireProtocol("Operations", (operation_routes,))
