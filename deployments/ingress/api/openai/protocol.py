"""Declares OpenAI's chat, completions and models routes."""

from deployments.ingress.api.descriptor import WireProtocol
from deployments.ingress.api.openai.chat import chat_routes
from deployments.ingress.api.openai.completions import completion_routes
from deployments.ingress.api.openai.models import model_routes

OPENAI = WireProtocol("OpenAI", (chat_routes, completion_routes, model_routes), prefixes=("/v1",))
