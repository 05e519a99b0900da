"""Declares embeddings and reranking."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.retrieval.embeddings import embedding_routes
from deployments.ingress.api.retrieval.rerank import rerank_routes

RETRIEVAL = WireProtocol("Retrieval", (embedding_routes, rerank_routes))
