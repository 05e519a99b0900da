"""Declares OpenAI's Responses API."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.responses.builder import ResponseBuilder
from deployments.ingress.api.responses.create import response_routes
from deployments.ingress.api.responses.records import RESPONSE
from deployments.ingress.api.responses.stored import stored_response_routes

RESPONSES = WireProtocol(
    "Responses",
    (response_routes, stored_response_routes),
    prefixes=("/v1",),
    jobs={RESPONSE: ResponseBuilder.for_job},
)
