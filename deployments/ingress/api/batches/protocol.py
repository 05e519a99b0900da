"""Declares OpenAI's Files and Batch APIs."""

from deployments.ingress.api.batches.batches import batch_routes
from deployments.ingress.api.batches.files import file_routes
from deployments.ingress.api.descriptor import WireProtocol

BATCHES = WireProtocol("Batches", (file_routes, batch_routes), prefixes=("/v1",))
