"""Writes one job's progress to the store, for as long as this ingress holds the job's lease."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import JournalEntry, LeasedJob
from deployments.contracts.requests import Resume
from deployments.ingress.cluster.records import Records
from deployments.ingress.jobs.job import Job
from deployments.ingress.jobs.journal import JobStart, Output, decode_outputs, encode_outputs

WRITE_INTERVAL_S = 0.2
# A job with nothing new still writes this often, or the store would give it to another ingress.
_LEASE_RENEWAL_S = 1.0
_RETRY_PAUSE_S = 1.0
_GIVE_UP_ON_STORE_S = 300


class JobWriter:
    """Passes deltas to a job, and keeps them and the job's events until they are written."""

    def __init__(self, records: Records, leased: LeasedJob, start: JobStart, job: Job) -> None:
        self.start = start
        self.billed = start.prices.applied_to(job.tally.usage)
        """What the store has billed for the job. The first entry has billed the prompt."""
        self._records = records
        self._job = job
        self._lease = leased.lease
        self._event_count = leased.event_count
        self._journal_length = len(leased.journal)
        self._renewed_at = time.monotonic()
        self._has_ended = False
        self._unwritten_outputs: list[Output] = []
        opening = job.opening_events()
        # The opening events are written together with the journal's second entry.
        self._unwritten_events = opening if self._journal_length == 1 else []

    async def replay(self, entries: list[str]) -> Resume:
        """Applies the journal's outputs again, and returns what a replica needs to go on."""
        for entry in entries:
            for deltas, at in decode_outputs(entry):
                self._job.add(deltas, at)
            await asyncio.sleep(0)  # A long journal must not pause the other streams.
        self.billed = self.start.prices.applied_to(self._job.tally.usage)
        return Resume(self.start.accepted, {0: list(self._job.tally.token_ids)})

    def add(self, deltas: list[Delta], halted: bool) -> None:
        now = int(time.time())
        self._unwritten_outputs.append(Output(deltas, now))
        self._unwritten_events += self._job.add(deltas, now)
        # The last delta and the ending are one write, so an adopted job has more to generate.
        if self._job.tally.finish_reason:
            self._end(self._job.finished(halted))

    def fail(self, failure: Failure) -> None:
        self._end(self._job.failed(failure))

    async def write_during(self, generating: asyncio.Task[None]) -> None:
        """Returns when the job has ended, or is no longer this ingress's to write.

        If `generating` is cancelled, the job is left for another ingress to adopt.
        """
        is_last_round = False
        while not is_last_round:
            await asyncio.wait([generating], timeout=WRITE_INTERVAL_S)
            is_last_round = generating.done()
            has_news = self._unwritten_events or self._unwritten_outputs
            is_held = await self._write() if has_news else await self._renew_if_due()
            if not is_held:
                return
        await _retrying(partial(self._records.release, self._lease))

    def _end(self, last_events: list[Any]) -> None:
        self._unwritten_events += last_events
        self._has_ended = True

    async def _renew_if_due(self) -> bool:
        if time.monotonic() - self._renewed_at < _LEASE_RENEWAL_S:
            return True
        self._renewed_at = time.monotonic()
        return await _retrying(partial(self._records.renew, self._lease))

    async def _write(self) -> bool:
        """Returns whether the lease is still held, which it is not after the job's last write."""
        is_last = self._has_ended
        usage = self.start.prices.applied_to(self._job.tally.usage)
        events = self._unwritten_events
        entry = JournalEntry(
            lease=self._lease,
            position=self._journal_length,
            text=encode_outputs(self._unwritten_outputs),
            key_id=self.start.key_id,
            model=self.start.model,
            used=usage.minus(self.billed),
            team=self.start.team,
            user=self.start.user,
        )
        changed = self._job.current_records(is_last)
        self._unwritten_events = []
        self._unwritten_outputs = []
        # Each try sends the very same entry, so the store can tell if an earlier one has worked.
        append = partial(self._records.append, entry, self._event_count, events, changed)
        if not await _retrying(append):
            return False
        self._renewed_at = time.monotonic()
        self._journal_length += 1
        self._event_count += len(events)
        self.billed = usage
        return not is_last


async def _retrying(call: Callable[[], Awaitable[bool | None]]) -> bool:
    """Repeats a call while the store is away. The generation goes on meanwhile."""
    give_up_at = time.monotonic() + _GIVE_UP_ON_STORE_S
    while time.monotonic() < give_up_at:
        try:
            return bool(await call())
        except RequestError:
            await asyncio.sleep(_RETRY_PAUSE_S)
    return False
