"""Two ways to serve a checkpoint as "m". Each gives an HTTP client, and facts about the model."""

import contextlib

import httpx

from tests.model.generate.services import serving
from tests.support.ingress import USER, running_ingress


@contextlib.asynccontextmanager
async def behind_an_ingress(folder):
    """The real ingress and the real service, in this process."""
    with contextlib.contextmanager(serving)(folder) as service:
        async with running_ingress(service=service) as ingress:
            ingress.http.headers.update(USER)
            yield ingress.http, service.report()


@contextlib.asynccontextmanager
async def on_ray(server, folder):
    with server.added("m", source=str(folder)) as listed:
        async with httpx.AsyncClient(base_url=server.url, timeout=240, trust_env=False) as http:
            yield http, listed
