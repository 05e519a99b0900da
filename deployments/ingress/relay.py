"""The one generation path: sends a request to a replica and hands its events to a protocol."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from starlette.requests import Request

from deployments.generation import Accepted, Delta, Event, Failure, GenerationRequest, RequestError, overloaded
from deployments.ingress.catalog import Catalog
from deployments.ingress.exchange import Exchange


class Generation:
    """An accepted request. Read it once, through `deltas` or `fold`."""

    def __init__(self, model: str, request: GenerationRequest, accepted: Accepted, events: "_Events") -> None:
        self.model = model
        self.request = request
        self.accepted = accepted
        self.prompt_tokens = sum(len(prompt.token_ids) for prompt in accepted.prompts)
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.unfinished = len(request.prompts) * request.n
        self._events = events

    async def deltas(self) -> AsyncIterator[list[Delta]]:
        while self.unfinished:
            deltas = await self._events.next()
            assert isinstance(deltas, list)
            for delta in deltas:
                self.completion_tokens += len(delta.token_ids)
                self.unfinished -= delta.finish_reason is not None
                if delta.index % self.request.n == 0:  # a prompt counts once, however many choices it has
                    self.cached_tokens += delta.cached_tokens
            yield deltas
        self._events.finish()

    async def fold(self) -> list[Delta]:
        """Each choice's whole output, which makes a unary reply equal to the stream by construction."""
        choices = [Delta(index) for index in range(self.unfinished)]
        async for deltas in self.deltas():
            for delta in deltas:
                choices[delta.index].extend(delta)
        return choices


class Relay:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def generate(self, http: Request, model: str | None, request: GenerationRequest) -> Generation:
        """Returns once a replica has accepted the request, so that a refusal can still be an HTTP error."""
        exchange, name = Exchange.of(http), self._catalog.resolve(model)
        async with _calling_replica(exchange):
            handle = await self._catalog.serving(name)
            events = _Events(exchange, handle.options(stream=True).generate.remote(request))
        accepted = await events.next()
        assert isinstance(accepted, Accepted)
        return Generation(name, request, accepted, events)

    async def call(self, http: Request, model: str | None, method: str, *arguments: Any) -> Any:
        async with _calling_replica(Exchange.of(http)):
            handle = await self._catalog.serving(self._catalog.resolve(model))
            result = await getattr(handle, method).remote(*arguments)
        if isinstance(result, Failure):
            raise RequestError(result)
        return result


class _Events:
    """A replica's event stream. It is cancelled when the HTTP request ends first."""

    def __init__(self, exchange: Exchange, stream: Any) -> None:
        self._exchange = exchange
        self._stream = stream
        self._ended = False
        exchange.cleanup.callback(self._cancel)

    async def next(self) -> Event:
        async with _calling_replica(self._exchange):
            event: Event = await anext(
                self._stream, Failure(500, "The model's reply ended early.", "generation_failed")
            )
        if isinstance(event, Failure):
            raise RequestError(event)
        return event

    def finish(self) -> None:
        """The last delta has come, so the stream ends by itself and cancelling would only cost a call."""
        self._ended = True

    def _cancel(self) -> None:
        if not self._ended:
            self._stream.cancel()


@contextlib.asynccontextmanager
async def _calling_replica(exchange: Exchange) -> AsyncIterator[None]:
    try:
        async with exchange.within_deadline():
            yield
    except BackPressureError:
        raise overloaded("The model's queue is full. Try again shortly.") from None
    except DeploymentUnavailableError:
        raise RequestError(Failure(503, "The model has no working replica.", "model_unavailable", None, 5)) from None
    except RayActorError:
        raise RequestError(Failure(503, "The model's replica stopped.", "replica_lost", retry_after_s=1)) from None
