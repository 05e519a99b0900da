"""Declares SGLang's native API."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.sglang.generate import generate_routes
from deployments.ingress.api.sglang.items import sglang_error
from deployments.ingress.api.sglang.server import sglang_routes

SGLANG = WireProtocol("SGLang", (generate_routes, sglang_routes), error_form=sglang_error)
