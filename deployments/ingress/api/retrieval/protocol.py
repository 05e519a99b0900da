"""Declares embeddings and reranking."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.retrieval.routes import retrieval_routes

RETRIEVAL = WireProtocol("Retrieval", (retrieval_routes,))
