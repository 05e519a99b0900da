"""Declares the tokenizer's routes."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.tokenize.routes import tokenize_routes

TOKENIZER = WireProtocol("Tokenizer", (tokenize_routes,))
