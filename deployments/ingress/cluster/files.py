"""Moves a file's content to and from the store, a piece at a time."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import TypeVar

from deployments.contracts.batches import BatchCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.files import TRANSFER_BYTES, FileCalls, StoredFile
from deployments.contracts.storage import Quota
from deployments.ingress.cluster.client import ControlClient

_Result = TypeVar("_Result")

_RETRY_PAUSE_S = 1.0
# A transfer outlasts a restart of Control, but its client does not wait out a long outage.
_TRANSFER_PATIENCE_S = 30
_FILE_GONE = Failure(404, "The file was deleted while it was being read.", "file_not_found")


async def query_patiently(
    control: ControlClient, call: Call[BatchCalls, _Result], patience_s: float
) -> _Result:
    """Repeats a call while Control or its store is away."""
    give_up_at = time.monotonic() + patience_s
    while True:
        try:
            return await control.query_batches(call)
        except RequestError as error:
            if error.failure.status != 503 or time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(_RETRY_PAUSE_S)


async def read_content(
    control: ControlClient, file_id: str, size: int, patience_s: float = _TRANSFER_PATIENCE_S
) -> AsyncIterator[bytes]:
    """Yields exactly `size` bytes, or raises."""
    start = 0
    while start < size:
        call = Call(FileCalls.read_file, file_id, start)
        piece = await query_patiently(control, call, patience_s)
        if not piece:
            raise RequestError(_FILE_GONE)
        start += len(piece)
        yield piece


class Upload:
    """A file on its way into the store. Its key sees it only after `finish`."""

    def __init__(self, control: ControlClient, file_id: str, quota: Quota) -> None:
        self.file_id = file_id
        self.size = 0
        self._control = control
        self._quota = quota
        self._unwritten = bytearray()
        self._needs_discarding = False

    async def write(self, data: bytes) -> None:
        self._unwritten += data
        self.size += len(data)
        if len(self._unwritten) >= TRANSFER_BYTES:
            await self._flush()

    async def finish(self, file: StoredFile) -> None:
        await self._flush()
        call = Call(FileCalls.finish_upload, file)
        await query_patiently(self._control, call, _TRANSFER_PATIENCE_S)
        self._needs_discarding = False

    async def discard_if_unfinished(self) -> None:
        """If this fails too, the store deletes the upload once it has been silent for a while."""
        if self._needs_discarding:
            with contextlib.suppress(RequestError):
                await self._control.query_batches(Call(FileCalls.discard_upload, self.file_id))

    async def _flush(self) -> None:
        data = bytes(self._unwritten)
        self._unwritten.clear()
        start = self.size - len(data)
        self._needs_discarding = True
        call = Call(FileCalls.write_upload, self.file_id, start, data, self._quota)
        # While the store is away, a new upload is refused at once, like any other request.
        await query_patiently(self._control, call, _TRANSFER_PATIENCE_S if start else 0)
