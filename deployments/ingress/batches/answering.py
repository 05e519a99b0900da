"""Gets one line its result, and decides what each refusal means for the line and for its batch."""

import asyncio

from deployments.config import AppConfig
from deployments.contracts.batches import BatchError
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.access.limits import reserves_tokens
from deployments.ingress.batches.lines import LineRequest
from deployments.ingress.batches.live_routes import body_of, call_route, encode_body
from deployments.ingress.batches.results import failed_line, output_line
from deployments.ingress.batches.writer import BatchWriter
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Handler

# It is short however long a refusal says that it lasts, as an admin may lift a limit meanwhile.
_RETRY_PAUSE_S = 3.0


class BatchFailedError(Exception):
    """Ends a whole batch. The results that it has are kept."""

    def __init__(self, errors: list[BatchError]) -> None:
        super().__init__()
        self.errors = errors

    @classmethod
    def because_of(cls, failure: Failure) -> "BatchFailedError":
        return cls([BatchError(failure.code, failure.message, failure.param)])


class Answerer:
    """Runs the lines of one batch. Each passes its key's rights and limits as they are then."""

    def __init__(
        self,
        config: AppConfig,
        authenticator: Authenticator,
        key_id: str,
        handler: Handler,
        writer: BatchWriter,
    ) -> None:
        self._config = config
        self._authenticator = authenticator
        self._key_id = key_id
        self._handler = handler
        self._writer = writer

    async def key(self) -> Key:
        """Waits while the key is disabled. Fails the batch if it is revoked or has expired."""
        while True:
            try:
                return self._authenticator.key_in_force(self._key_id)
            except RequestError as error:
                failure = error.failure
            if not _will_pass(failure):
                raise BatchFailedError.because_of(failure)
            await self._wait_out(failure)

    async def answer(self, request: LineRequest) -> None:
        """Gives the writer a result for the line, unless it raises `BatchFailedError`."""
        body = encode_body(request.body)
        while failure := await self._try(request, body):
            if _will_pass(failure):
                await self._wait_out(failure)
            elif failure.status == 429:  # The budget or the storage quota is used up.
                raise BatchFailedError.because_of(failure)
            else:
                async with self._writer.room():
                    self._writer.add_error(request.number, failed_line(request, failure))
                return

    async def _try(self, request: LineRequest, body: bytes) -> Failure | None:
        """Only a try that succeeds is billed."""
        key = await self.key()
        bills: dict[UsageScope, Usage] = {}

        def bill(scope: UsageScope, used: Usage) -> None:
            bills[scope] = bills.get(scope, Usage()).plus(used)

        context = RequestContext(self._config, key=key, is_low_priority=True, bill=bill)
        try:
            async with context.cleanup:
                response = await call_route(self._handler, context, body)
                async with self._writer.room():
                    result = output_line(request, await body_of(response))
                    self._writer.add_output(request.number, result, context.reasoning_tokens)
                    for scope, used in bills.items():
                        self._writer.add_bill(scope, used, is_limited=reserves_tokens(key))
        except Exception as error:
            failure = context.fail(error)
            return None if self._writer.has_result(request.number) else failure
        return None

    async def _wait_out(self, failure: Failure) -> None:
        self._writer.progress.waiting_for = failure.message
        await asyncio.sleep(_RETRY_PAUSE_S)


def _will_pass(failure: Failure) -> bool:
    """Whether the same request may succeed later: a model is away, or a limit on tokens is met."""
    if failure.final:
        return False
    return failure.status in (429, 503) or failure.code == "key_disabled"
