"""What the services for embedding, reranking and speech have in common."""

from typing import NoReturn

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.adapters import ONLY_GENERATORS_TAKE_ADAPTERS, Adapter
from deployments.contracts.events import Tokenized
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.requests import Chat, GenerationRequest, Task, Tenant, Text, wrong_task
from deployments.model.prompt.tokenizing import Tokenizing
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import FairWorkers
from deployments.shares import Shares

QUEUE_FULL = overloaded("The model's queue is full. Try again shortly.").failure


class FixedTaskService(ServiceCalls):
    """A model that continues no prompt, and so has no chat template, adapters or prefix cache."""

    def __init__(
        self, task: Task, vocabulary: Vocabulary, vocab_size: int, context: int, max_in_flight: int
    ) -> None:
        self._wrong_task = wrong_task(task)
        self._max_in_flight = max_in_flight
        self._shares = Shares()
        self._workers = FairWorkers()
        self._tokenizing = Tokenizing(
            self._workers,
            vocabulary,
            vocab_size=vocab_size,
            context=context,
            encode_chat=self._refuse_chat,
        )

    @property
    def held_adapters(self) -> tuple[str, ...]:
        return ()

    async def generate(self, request: GenerationRequest) -> Failure:
        return self._wrong_task

    async def load_adapter(self, adapter: Adapter) -> Failure:
        return ONLY_GENERATORS_TAKE_ADAPTERS

    async def tokenize(
        self, prompt: Chat | Text, with_pieces: bool, tenant: Tenant
    ) -> Tokenized | Failure:
        return await self._tokenizing.tokenize(prompt, with_pieces, tenant)

    async def detokenize(self, token_ids: list[int], tenant: Tenant) -> str | Failure:
        return await self._tokenizing.detokenize(token_ids, tenant)

    async def flush_cache(self) -> bool:
        """Always succeeds, because nothing is kept from one request to the next."""
        return True

    def _refuse_chat(self, chat: Chat, limit: int) -> NoReturn:
        raise RequestError(self._wrong_task)
