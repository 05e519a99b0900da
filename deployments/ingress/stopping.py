"""An ingress's last steps when the whole server stops. launch/stopping.py asks for them."""

import asyncio
import contextlib

from deployments.ingress.access.ledger import Ledger
from deployments.ingress.api.descriptor import Services
from deployments.ingress.direct.server import DirectServer
from deployments.ingress.http.drain import SERVER_STOPPING

_POLL_S = 0.05
# A client that has stopped reading never takes the end of its reply.
_LAST_REPLIES_WAIT_S = 5
_USAGE_WAIT_S = 10


async def stop_serving(services: Services, direct: DirectServer, ledger: Ledger) -> bool:
    """Hands the jobs over and ends the requests. Returns whether all usage is in the database."""
    # The jobs go first, or the next line would end them as failed.
    services.background.begin_handover()
    services.batches.begin_handover()
    services.activity.abort_all(SERVER_STOPPING)
    for context in services.drain.running:
        context.abort(SERVER_STOPPING)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_REPLIES_WAIT_S):
            while services.drain.running:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
            await direct.drain()
    await services.background.finish_handover()
    await services.batches.finish_handover()
    await services.audit.flush()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_USAGE_WAIT_S):
            while ledger.has_unstored_usage:
                await services.control.wait_for_sync()
                await asyncio.sleep(_POLL_S)
    return not ledger.has_unstored_usage
