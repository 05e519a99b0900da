"""The batches of one ingress: it adopts those that nobody holds, and hands its own over."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Mapping

from deployments.contracts.batches import BatchCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError
from deployments.contracts.records import LEASE_S
from deployments.ingress.batches.job import BatchJob, JobParts
from deployments.ingress.http.routes import Handler

logger = logging.getLogger(__name__)

_ADOPTION_INTERVAL_S = 0.5


class BatchRunner:
    """A new batch is stored without a holder, so it too begins by being adopted."""

    def __init__(self, parts: JobParts) -> None:
        self._parts = parts
        self._jobs: dict[asyncio.Task[None], BatchJob] = {}
        self._adopting: asyncio.Task[None] | None = None
        self._is_hurried = asyncio.Event()
        self._is_handing_over = False

    def start(self, handlers: Mapping[str, Handler]) -> None:
        """`handlers` has the live route of each endpoint that a batch may name."""
        self._adopting = asyncio.create_task(self._keep_adopting(handlers))

    def hurry(self) -> None:
        """Looks for a batch now, without waiting to hear of it from Control."""
        self._is_hurried.set()

    def begin_handover(self) -> None:
        self._is_handing_over = True
        self.hurry()
        for job in self._jobs.values():
            job.hand_over()

    async def finish_handover(self) -> None:
        """A batch that cannot be stored in time loses nothing: it goes on from its last write."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEASE_S):
                if self._adopting:  # The store may be leasing it a batch.
                    await asyncio.wait([self._adopting])
                while self._jobs:
                    await asyncio.wait(self._jobs)

    async def _keep_adopting(self, handlers: Mapping[str, Handler]) -> None:
        # Each lease has a name of its own, as an ingress may adopt a batch that it once lost.
        holder = uuid.uuid4().hex
        while not self._is_handing_over:
            if self._is_hurried.is_set() or self._parts.control.has_batches_to_adopt:
                self._is_hurried.clear()
                if await self._adopt(holder, handlers):
                    holder = uuid.uuid4().hex
                    self.hurry()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ADOPTION_INTERVAL_S):
                    await self._is_hurried.wait()

    async def _adopt(self, holder: str, handlers: Mapping[str, Handler]) -> bool:
        """Returns whether the store has leased a batch to the holder."""
        try:
            batch = await self._parts.control.query_batches(Call(BatchCalls.adopt_batch, holder))
        except RequestError as error:
            # An unreadable batch's lease runs out, so an ingress of a newer release may get it.
            return error.failure.code == "record_unreadable"
        if batch is None:
            return False
        order = batch.order
        if order.endpoint not in handlers:
            logger.error("%s is for %s, which this release cannot run", order.id, order.endpoint)
            return True
        if batch.writes:
            logger.info("Adopted %s", order.id)
        job = BatchJob(self._parts, batch, holder, handlers[order.endpoint])
        if self._is_handing_over:
            job.hand_over()
        task = asyncio.create_task(job.run())
        self._jobs[task] = job
        task.add_done_callback(self._forget)
        return True

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._jobs[task]
        self.hurry()  # Another of the key's batches may have been waiting for its turn.
