"""Runs a replica's generation service in the test's own process."""

import asyncio

from deployments.config import ModelConfig
from deployments.model.checkpoint.download import fetch
from deployments.model.generate.loading import load_model
from deployments.model.generate.service import ModelService
from deployments.model.metrics import ReplicaMetrics
from tests.support import needs


def serving(source, max_in_flight=8, **settings):
    """The body of a fixture that provides a service."""
    needs.cpu_builds()
    config = ModelConfig(name=str(source), **settings)
    model = load_model(config, fetch(config))
    service = ModelService(model, max_in_flight, ReplicaMetrics(config.name))
    yield service
    service.thread.stop()


async def collect(service, request):
    return [event async for event in service.generate(request)]


def events_of(service, request):
    return asyncio.run(collect(service, request))
