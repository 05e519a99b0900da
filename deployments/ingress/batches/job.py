"""One batch, from when this ingress gets its lease until the batch ends or the lease does."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from deployments.config import AppConfig
from deployments.contracts.batches import Batch, BatchError
from deployments.contracts.failures import RequestError
from deployments.contracts.records import MOST_LAPSES
from deployments.contracts.storage import Quota
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.batches.answering import Answerer, BatchFailedError
from deployments.ingress.batches.lines import Line, LineRequest, read_request, split_lines
from deployments.ingress.batches.results import expired_line
from deployments.ingress.batches.validation import Validation
from deployments.ingress.batches.window import Window
from deployments.ingress.batches.writer import BatchWriter
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.files import read_content
from deployments.ingress.cluster.storage import Storage
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.http.errors import INTERNAL_ERROR
from deployments.ingress.http.routes import Handler

logger = logging.getLogger(__name__)

# Each write renews the lease, so a batch with nothing new writes too.
_WRITE_INTERVAL_S = 1.0
_CAPACITY_OF_MISSING_MODEL = 64
_KILLS_INGRESSES = BatchError(
    "ingresses_lost",
    "Several ingresses stopped while running this batch. It may be the cause, so it was ended.",
)


class JobParts(NamedTuple):
    """The parts of the ingress that a batch uses."""

    config: AppConfig
    control: ControlClient
    dispatcher: Dispatcher
    authenticator: Authenticator
    ledger: Ledger
    storage: Storage


class _Ending(NamedTuple):
    status: str
    errors: tuple[BatchError, ...] = ()


class BatchJob:
    """One task works through the file, while `run` writes what it has done."""

    def __init__(self, parts: JobParts, batch: Batch, holder: str, handler: Handler) -> None:
        self._parts = parts
        self._batch = batch
        self._order = batch.order
        self._most_line_bytes = int(parts.config.max_body_mb * 2**20)
        self._writer = BatchWriter(parts.control, parts.ledger, batch, holder)
        self._answerer = Answerer(
            parts.config, parts.authenticator, batch.order.key_id, handler, self._writer
        )
        self._window = Window(self._capacity_of)
        self._ending: _Ending | None = None
        self._working = asyncio.create_task(self._work())
        self._working.add_done_callback(lambda _: self._writer.is_due.set())

    def hand_over(self) -> None:
        """Makes `run` store the results so far, and leave the rest to another ingress."""
        self._working.cancel()

    async def run(self) -> None:
        try:
            if await self._write_while_working():
                await self._write_last()
        finally:
            self._working.cancel()
            await asyncio.wait([self._working])
            self._writer.discard_unwritten()

    async def _write_while_working(self) -> bool:
        """Returns whether the lease is still held."""
        while not self._working.done():
            receipt = await self._writer.write(self._quota())
            if receipt is None:
                return False
            if receipt.is_cancelled:
                self._stop(_Ending("cancelled"))
            elif receipt.over_quota:
                self._stop(_failed(RequestError(receipt.over_quota)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WRITE_INTERVAL_S):
                    await self._writer.is_due.wait()
        return True

    async def _write_last(self) -> None:
        if self._ending:
            self._writer.progress.errors = list(self._ending.errors)
            self._writer.end(self._ending.status)
        await self._writer.write(self._quota())
        if not self._ending:
            await self._writer.release()

    def _stop(self, ending: _Ending) -> None:
        if self._ending is None:
            self._ending = ending
            self._working.cancel()

    async def _work(self) -> None:
        try:
            self._ending = await self._run_lines()
        except* (BatchFailedError, RequestError) as group:
            self._ending = _failed(group.exceptions[0])
        except* Exception:
            logger.exception("The batch %s failed", self._order.id)
            self._ending = _failed(RequestError(INTERNAL_ERROR))

    async def _run_lines(self) -> _Ending:
        if self._batch.cancelling_at:
            return _Ending("cancelled")
        if self._batch.lapses > MOST_LAPSES:
            raise BatchFailedError([_KILLS_INGRESSES])
        try:
            async with asyncio.timeout(self._order.expires_at - time.time()):
                # The key may have been created a moment ago, through another ingress.
                await self._parts.control.refresh()
                if self._writer.progress.status == "validating":
                    await self._validate()
                await self._answer_lines()
        except TimeoutError:
            if self._writer.progress.status != "validating":
                await self._expire_lines()
            return _Ending("expired")
        return _Ending("completed")

    async def _validate(self) -> None:
        validation = Validation(self._order.endpoint, self._most_line_bytes, self._check_model)
        async for line in self._lines():
            await validation.check(line)
            if validation.has_seen_enough:
                break
        validation.finish()
        if validation.errors:
            raise BatchFailedError(validation.errors)
        progress = self._writer.progress
        progress.status = "in_progress"
        progress.in_progress_at = int(time.time())
        progress.total = validation.total
        progress.model = validation.only_model

    async def _answer_lines(self) -> None:
        async def answer(request: LineRequest, characters: int) -> None:
            await self._answerer.answer(request)
            self._window.leave(request.model, characters)

        async with asyncio.TaskGroup() as tasks:
            async for request, characters in self._requests_without_result():
                await self._window.enter(request.model, characters)
                self._writer.begin(request.number)
                tasks.create_task(answer(request, characters))

    async def _expire_lines(self) -> None:
        async for request, _ in self._requests_without_result():
            async with self._writer.room():
                self._writer.begin(request.number)
                self._writer.add_error(request.number, expired_line(request))

    async def _requests_without_result(self) -> AsyncIterator[tuple[LineRequest, int]]:
        """Each comes with the length of its line."""
        async for line in self._lines():
            if not self._writer.has_result(line.number):
                request = await read_request(line, self._order.endpoint, self._most_line_bytes)
                yield request, len(line.text)

    def _lines(self) -> AsyncIterator[Line]:
        order = self._order
        # It is for the writer to give up on a store that stays away.
        content = read_content(
            self._parts.control, order.input_file_id, order.input_bytes, patience_s=math.inf
        )
        return split_lines(content, self._most_line_bytes)

    async def _check_model(self, model: str | None) -> None:
        key = await self._answerer.key()
        try:
            await self._parts.dispatcher.low_priority_capacity(key, model)
        except RequestError as error:
            if error.failure.status != 503:
                raise

    async def _capacity_of(self, model: str | None) -> int:
        key = await self._answerer.key()
        try:
            return await self._parts.dispatcher.low_priority_capacity(key, model)
        except RequestError:  # Each line gets this refusal for itself.
            return _CAPACITY_OF_MISSING_MODEL

    def _quota(self) -> Quota:
        try:
            key = self._parts.authenticator.key_in_force(self._order.key_id)
        except RequestError:  # No line starts without the key, and those that run are kept.
            return Quota(self._order.key_id, key_mb=None)
        return self._parts.storage.quota_of(key)


def _failed(error: BaseException) -> _Ending:
    if isinstance(error, RequestError):
        error = BatchFailedError.because_of(error.failure)
    assert isinstance(error, BatchFailedError)
    return _Ending("failed", tuple(error.errors))
