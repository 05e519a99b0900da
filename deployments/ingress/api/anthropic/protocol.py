"""Declares Anthropic's Messages API."""

from deployments.ingress.api.anthropic.errors import anthropic_error
from deployments.ingress.api.anthropic.routes import message_routes
from deployments.ingress.api.descriptor import WireProtocol

ANTHROPIC = WireProtocol("Anthropic", (message_routes,), error_form=anthropic_error)
