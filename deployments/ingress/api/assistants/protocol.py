"""Declares OpenAI's Assistants API."""

from deployments.ingress.api.assistants.assistants import assistant_routes
from deployments.ingress.api.assistants.objects import RUN
from deployments.ingress.api.assistants.runs import run_routes
from deployments.ingress.api.assistants.segment import RunSegment
from deployments.ingress.api.assistants.threads import thread_routes
from deployments.ingress.api.descriptor import WireProtocol

# Runs come before threads, or POST /v1/threads/runs would modify a thread whose id is "runs".
ASSISTANTS = WireProtocol(
    "Assistants", (run_routes, assistant_routes, thread_routes), jobs={RUN: RunSegment}
)
