"""Declares the console's routes."""

from deployments.ingress.api.console.routes import console_routes
from deployments.ingress.api.descriptor import WireProtocol

CONSOLE = WireProtocol("Console", (console_routes,))
