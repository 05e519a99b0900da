"""Declares SGLang's native API."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.sglang.errors import sglang_error
from deployments.ingress.api.sglang.generate import generate_routes
from deployments.ingress.api.sglang.server import server_routes

SGLANG = WireProtocol("SGLang", (generate_routes, server_routes), error_form=sglang_error)
