"""The jobs of one ingress: it starts new ones, adopts those of others, and hands its own over."""

import asyncio
import contextlib
import contextvars
import logging
import time
import uuid
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from deployments.contracts.failures import RequestError
from deployments.contracts.records import LEASE_S, JournalEntry, Lease, LeasedJob, Record
from deployments.contracts.usage import accounts_of
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.jobs.generating import Resumer, generate
from deployments.ingress.jobs.job import MakeJob, NewJob
from deployments.ingress.jobs.journal import JobStart, decode_start, encode_start
from deployments.ingress.jobs.writer import JobWriter
from deployments.ingress.tracing.spans import NO_SPAN, Tracer
from deployments.logs import TRACE_ID

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_ADOPTION_INTERVAL_S = 0.5


class Background:
    """Runs each job in a task of its own."""

    def __init__(
        self,
        kinds: Mapping[str, MakeJob],
        dispatcher: Dispatcher,
        resumer: Resumer,
        control: ControlClient,
        ledger: Ledger,
        tracer: Tracer,
    ) -> None:
        """`kinds` says how to make the job of each kind of record."""
        self._kinds = kinds
        self._dispatcher = dispatcher
        self._resumer = resumer
        self._control = control
        self._records = Records(control)
        self._ledger = ledger
        self._tracer = tracer
        self._jobs: set[asyncio.Task[Any]] = set()
        self._generating: set[asyncio.Task[None]] = set()
        """The part of each job that a handover cancels. The rest then writes what there is."""
        self._is_handing_over = False

    async def start(self, request: RequestContext, new: NewJob) -> Record:
        """Returns once the job is stored. A refusal before that is raised here."""
        stored: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        context = RequestContext(
            request.config,
            key=request.key,
            reply_headers=request.reply_headers,
            span=request.span,
            user=request.user,
        )
        task = self._spawn(self._run_new(context, new, stored))
        try:
            return await stored
        except asyncio.CancelledError:  # The client left before it learned the job's id.
            task.cancel()
            raise
        finally:
            request.model = context.model
            request.model_shown_as = context.model_shown_as

    async def keep_adopting(self) -> None:
        """Takes on the jobs that no ingress holds, until this one hands its own over."""
        holder = _new_holder()
        while not self._is_handing_over:
            # A handover waits for this task too, as the store may be leasing it a job.
            if self._control.has_jobs_to_adopt and await self._spawn(self._adopt(holder)):
                holder = _new_holder()
            else:
                await asyncio.sleep(_ADOPTION_INTERVAL_S)

    def begin_handover(self) -> None:
        """From now on each job, even a new one, is stored as it stands and left to be adopted."""
        self._is_handing_over = True
        for task in self._generating:
            task.cancel()

    async def finish_handover(self) -> None:
        """A job that cannot be stored in time loses nothing: it goes on from its last write."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEASE_S):
                while self._jobs:
                    await asyncio.wait(self._jobs)

    def _spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        # Serve cancels the calls made in a request's context variables when its client leaves.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    async def _run_new(
        self, context: RequestContext, new: NewJob, stored: asyncio.Future[Record]
    ) -> None:
        TRACE_ID.set(context.span.trace_id)
        async with context.cleanup:
            try:
                generation = await self._dispatcher.generate(context, new.named_model, new.request)
                record, writer = await self._store(context, new, generation)
            except Exception as error:
                stored.set_exception(error)
                return
            stored.set_result(record)
            await self._run(writer, generate(writer, context, generation), context.cleanup)

    async def _store(
        self, context: RequestContext, new: NewJob, generation: Generation
    ) -> tuple[Record, JobWriter]:
        key_id = context.caller.id
        start = JobStart(
            kind=new.kind,
            key_id=key_id,
            named_model=new.named_model,
            model=generation.model,
            shown_model=generation.shown_model,
            request=generation.request,
            accepted=generation.accepted,
            started_at=int(time.time()),
            details=new.details,
            traceparent=context.span.traceparent,
            team=generation.meter.team,
            user=generation.meter.user,
            prices=generation.meter.prices,
        )
        text = encode_start(start)
        job = self._kinds[start.kind](start)
        (record,) = job.current_records(ended=False)
        lease = Lease(record.id, _new_holder())
        used = start.prices.applied_to(job.tally.usage)
        first = JournalEntry(lease, 0, text, key_id, start.model, used, start.team, start.user)
        await new.store(record, first)
        leased = LeasedJob(lease, record.event_count, [text])
        return record, JobWriter(self._records, leased, start, job)

    async def _adopt(self, holder: str) -> bool:
        """Returns whether it got a job."""
        try:
            leased = await self._records.adopt(holder)
        except RequestError:  # The store is away.
            return False
        if leased:
            self._spawn(self._run_adopted(leased))
        return leased is not None

    async def _run_adopted(self, leased: LeasedJob) -> None:
        record_id = leased.lease.record_id
        try:
            start = decode_start(leased.journal[0])
            writer = JobWriter(self._records, leased, start, self._kinds[start.kind](start))
            resume = await writer.replay(leased.journal[1:])
        except (ValueError, LookupError) as error:
            # The lease lapses, so an ingress of a newer release may get the job. The message of
            # the error is left out, as it could quote the prompt.
            logger.error("The journal of %s cannot be read (%s)", record_id, type(error).__name__)
            return
        span = self._tracer.remote_span(start.traceparent) if start.traceparent else NO_SPAN
        TRACE_ID.set(span.trace_id)
        logger.info("Adopted %s", record_id)
        async with contextlib.AsyncExitStack() as cleanup:
            await self._run(writer, self._resumer.resume(writer, resume, cleanup, span), cleanup)

    async def _run(
        self,
        writer: JobWriter,
        work: Coroutine[Any, Any, None],
        cleanup: contextlib.AsyncExitStack,
    ) -> None:
        generating = asyncio.create_task(work)
        self._generating.add(generating)
        generating.add_done_callback(self._generating.discard)
        if self._is_handing_over:
            generating.cancel()
        try:
            await writer.write_during(generating)
        finally:
            generating.cancel()
        await asyncio.wait([generating])
        # The store has billed the job, which the key's limits learn only from the next sync.
        accounts = accounts_of(writer.start.key_id, writer.start.team)
        with self._ledger.reserving(accounts, writer.billed):
            await cleanup.aclose()
            await self._control.refresh()


def _new_holder() -> str:
    """Each lease has a name of its own, as an ingress may adopt a job that it once lost."""
    return uuid.uuid4().hex
