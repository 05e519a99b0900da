"""Gathers a batch's results, and writes them in groups for as long as the lease is held."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from deployments.contracts.batches import Batch, BatchCalls, BatchWrite, WriteReceipt
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError
from deployments.contracts.files import TRANSFER_BYTES
from deployments.contracts.storage import Quota
from deployments.contracts.usage import Usage, UsageScope
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.files import query_patiently

_GIVE_UP_ON_STORE_S = 300


@dataclass
class _Group:
    """What the next write stores."""

    output: bytearray = field(default_factory=bytearray)
    errors: bytearray = field(default_factory=bytearray)
    bills: dict[UsageScope, Usage] = field(default_factory=dict)
    reservations: contextlib.ExitStack | None = None
    """They count the bills against limits and budgets, until Control's counts include them."""


class BatchWriter:
    """`progress` changes together with the results, so each write's copy of it matches them."""

    def __init__(self, control: ControlClient, ledger: Ledger, batch: Batch, holder: str) -> None:
        self.progress = batch.progress
        self.is_due = asyncio.Event()
        """Set when the next write should not wait for its time."""
        self._control = control
        self._ledger = ledger
        self._order = batch.order
        self._holder = holder
        self._writes = batch.writes
        self._group = _Group()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._turn = asyncio.Lock()

    def has_result(self, line: int) -> bool:
        return line <= self.progress.last_line_begun and line not in self.progress.unanswered

    def begin(self, line: int) -> None:
        """Lines must begin in the order of the file."""
        self.progress.last_line_begun = max(line, self.progress.last_line_begun)
        self.progress.unanswered.add(line)

    @contextlib.asynccontextmanager
    async def room(self) -> AsyncIterator[None]:
        """Results are made and added in this block, so that few are ever in memory."""
        async with self._turn:
            await self._has_room.wait()
            yield

    def add_output(self, line: int, result: bytes, reasoning_tokens: int) -> None:
        self._group.output += result
        self.progress.output_bytes += len(result)
        self.progress.completed += 1
        self.progress.reasoning_tokens += reasoning_tokens
        self._note_answer(line)

    def add_error(self, line: int, result: bytes) -> None:
        self._group.errors += result
        self.progress.error_bytes += len(result)
        self.progress.failed += 1
        self._note_answer(line)

    def add_bill(self, scope: UsageScope, used: Usage, is_limited: bool) -> None:
        group = self._group
        group.bills[scope] = group.bills.get(scope, Usage()).plus(used)
        self.progress.usage = self.progress.usage.plus(used)
        if is_limited:
            group.reservations = group.reservations or contextlib.ExitStack()
            group.reservations.enter_context(self._ledger.reserving(scope.accounts, used))

    def end(self, status: str) -> None:
        self.progress.status = status
        self.progress.ended_at = int(time.time())
        self.progress.waiting_for = None
        self.progress.unanswered.clear()

    async def write(self, quota: Quota) -> WriteReceipt | None:
        """Returns None if the batch is no longer this ingress's to write."""
        group = self._group
        self._group = _Group()
        self.is_due.clear()
        self._has_room.set()
        self._writes += 1
        # Each try sends the very same write, so the store can tell if an earlier one has worked.
        write = BatchWrite(
            order=self._order,
            holder=self._holder,
            number=self._writes,
            progress=copy.deepcopy(self.progress),
            output=bytes(group.output),
            errors=bytes(group.errors),
            bills=group.bills,
            quota=quota,
        )
        call = Call(BatchCalls.write_batch, write)
        with group.reservations or contextlib.nullcontext():
            try:
                receipt = await query_patiently(self._control, call, _GIVE_UP_ON_STORE_S)
            except RequestError:
                return None
            if group.reservations:
                await self._control.refresh()
        return receipt

    async def release(self) -> None:
        with contextlib.suppress(RequestError):  # The lease then runs out by itself.
            call = Call(BatchCalls.release_batch, self._order.id, self._holder)
            await self._control.query_batches(call)

    def discard_unwritten(self) -> None:
        if self._group.reservations:
            self._group.reservations.close()

    def _note_answer(self, line: int) -> None:
        self.progress.unanswered.discard(line)
        self.progress.waiting_for = None
        if len(self._group.output) + len(self._group.errors) >= TRANSFER_BYTES:
            self._has_room.clear()
            self.is_due.set()
