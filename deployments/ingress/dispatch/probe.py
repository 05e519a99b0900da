"""Checks that the serving models' engines really produce output."""

import asyncio
import contextvars

from deployments.config import AppConfig
from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.failover import FailoverStream
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.dispatch.stalls import StallDetector
from deployments.ingress.http.request_context import RequestContext

_REST_S = 0.25


class Prober:
    """Anyone may ask, so callers share one probe, and probes have pauses between them."""

    def __init__(self, catalog: Catalog, stalls: StallDetector, config: AppConfig) -> None:
        self._catalog = catalog
        self._stalls = stalls
        self._config = config.model_copy(
            update={"request_timeout_s": config.health_generate_timeout_s}
        )
        self._probe: asyncio.Task[bool] | None = None
        self._ended_at = 0.0

    async def engines_answer(self) -> bool:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._probe_all(), context=contextvars.Context())
        return await asyncio.shield(self._probe)

    async def _probe_all(self) -> bool:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._ended_at + _REST_S - loop.time())
        answers = await asyncio.gather(*map(self._probe_one, self._catalog.serving()))
        self._ended_at = loop.time()
        return self._catalog.readiness() == "ready" and all(answers)

    async def _probe_one(self, gate: Gate) -> bool:
        """Goes round the gate, so that it neither queues nor counts as use of the model."""
        call = FailoverStream(
            RequestContext(self._config),
            await gate.handle(),
            self._stalls,
            [],
            lambda: Call(ServiceCalls.probe),
            lambda: None,
        )
        probing = asyncio.ensure_future(call.next())
        try:
            while gate.status.state == "serving" and not probing.done():
                changed = asyncio.ensure_future(gate.changed.wait())
                await asyncio.wait([probing, changed], return_when=asyncio.FIRST_COMPLETED)
                changed.cancel()
            # If it has gone to sleep meanwhile, a call left waiting would wake it.
            return (
                bool(probing.result())
                if probing.done()
                else gate.status.state not in ("loading", "failed")
            )
        except RequestError:
            return False
        finally:
            if probing.cancel() or probing.exception():
                call.cancel()
