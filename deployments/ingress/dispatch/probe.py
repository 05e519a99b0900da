"""Checks that the serving models' engines really produce output, for the deep health checks."""

import asyncio
import contextvars

from deployments.config import AppConfig
from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.failover import FailoverStream
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.request_context import RequestContext

_PAUSE_BETWEEN_PROBES_S = 0.25


class Prober:
    """Health checks need no key. So that they cannot load the models, callers share one probe."""

    def __init__(self, catalog: Catalog, config: AppConfig) -> None:
        self._catalog = catalog
        self._config = config.model_copy(
            update={"request_timeout_s": config.health_generate_timeout_s}
        )
        self._probe: asyncio.Task[bool] | None = None
        self._ended_at = 0.0

    async def engines_answer(self) -> bool:
        if self._probe is None or self._probe.done():
            # Serve cancels the calls made in a request's context variables when its client leaves.
            self._probe = asyncio.create_task(self._probe_all(), context=contextvars.Context())
        return await asyncio.shield(self._probe)

    async def _probe_all(self) -> bool:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._ended_at + _PAUSE_BETWEEN_PROBES_S - loop.time())
        answers = await asyncio.gather(*map(self._probe_model, self._catalog.serving()))
        self._ended_at = loop.time()
        return self._catalog.readiness() == "ready" and all(answers)

    async def _probe_model(self, gate: Gate) -> bool:
        """Skips `gate.enter`, so that a probe neither queues nor keeps an idle model loaded."""
        if gate.status.state != "serving":
            return _is_off_on_purpose(gate)
        stream = FailoverStream(
            RequestContext(self._config),
            await gate.versions.choose().replicas(),
            on_failover=lambda: None,
            prefixes=[],
            next_call=lambda: Call(ServiceCalls.probe),
        )
        answer = asyncio.ensure_future(stream.next())
        try:
            while gate.status.state == "serving" and not answer.done():
                changed = asyncio.ensure_future(gate.changed.wait())
                await asyncio.wait([answer, changed], return_when=asyncio.FIRST_COMPLETED)
                changed.cancel()
            if answer.done():
                return bool(answer.result())
            return _is_off_on_purpose(gate)
        except RequestError:
            return False
        finally:
            was_unanswered = answer.cancel()
            if was_unanswered or answer.exception():
                stream.cancel()


def _is_off_on_purpose(gate: Gate) -> bool:
    """A model that has stopped serving is still healthy if it was sent to sleep or unloaded."""
    return gate.status.state not in ("loading", "failed")
