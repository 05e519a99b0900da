"""Runs Control's background jobs, so that an error in one round never ends a job."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from deployments.contracts.failures import RequestError

logger = logging.getLogger(__name__)

_Job = Callable[[], Awaitable[Any]]
_RETRY_INTERVAL_S = 1
POLL_INTERVAL_S = 0.1


async def repeat(job: _Job, interval_s: float) -> None:
    """Runs the job for ever, with a pause of `interval_s` after each round."""
    while True:
        await _attempt(job)
        await asyncio.sleep(interval_s)


async def retry_until_done(job: _Job) -> None:
    """Runs the job again and again until one round raises no error."""
    while not await _attempt(job):  # noqa: ASYNC110
        await asyncio.sleep(_RETRY_INTERVAL_S)


async def wait_until(condition: Callable[[], bool], limit_s: float | None = None) -> None:
    """Returns when the condition holds, or else after `limit_s`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(limit_s):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(POLL_INTERVAL_S)


async def _attempt(job: _Job) -> bool:
    """Runs the job once, and returns whether it succeeded."""
    try:
        await job()
    except RequestError:
        # The database is unavailable, and `AsyncStore` has already logged the cause.
        return False
    except Exception:
        logger.exception("Control will try %s again", job.__name__)
        return False
    return True
