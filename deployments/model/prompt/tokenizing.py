"""Answers /tokenize and /detokenize, for models of every task."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from deployments.contracts.events import Tokenized
from deployments.contracts.failures import Failure, RequestError, invalid, overloaded
from deployments.contracts.requests import Chat, Tenant, Text
from deployments.model.prompt.admission import require_known_ids
from deployments.model.prompt.encoder import Encoded
from deployments.model.prompt.oversize import OversizeError
from deployments.model.prompt.windows import tokenize_in_windows
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import FairWorkers, Job
from deployments.shares import Shares

_MAX_CHARACTERS = 2**21
_MAX_CHAT_TOKENS = 2**21
_MAX_CALLS = 32
_TOKENS_PER_PIECE = 2**14
_Result = TypeVar("_Result")


class Tokenizing:
    """Runs the tokenizer for clients. The calls have a queue apart from the model's requests."""

    def __init__(
        self,
        workers: FairWorkers,
        vocabulary: Vocabulary,
        vocab_size: int,
        context: int,
        encode_chat: Callable[[Chat, int], Job[Encoded]],
    ) -> None:
        """`encode_chat` is `PromptEncoder.encode`, or raises RequestError if there is no chat."""
        self._workers = workers
        self._vocabulary = vocabulary
        self._vocab_size = vocab_size
        self._context = context
        self._encode_chat = encode_chat
        self._shares = Shares()
        self._locks: WeakValueDictionary[Tenant, asyncio.Lock] = WeakValueDictionary()

    async def tokenize(
        self, prompt: Chat | Text, with_pieces: bool, tenant: Tenant
    ) -> Tokenized | Failure:
        return await self._run(tenant, self._tokenize(prompt, with_pieces))

    async def detokenize(self, token_ids: list[int], tenant: Tenant) -> str | Failure:
        return await self._run(tenant, self._detokenize(token_ids))

    async def _run(self, tenant: Tenant, job: Job[_Result]) -> _Result | Failure:
        if not self._shares.has_room(tenant, _MAX_CALLS):
            return overloaded("The tokenizer's queue is full. Try again shortly.").failure
        with self._shares.place(tenant):
            try:
                # A tenant's calls run one at a time. Their long pieces then cannot occupy all of
                # the tenant's worker threads, and hold up the tenant's own generations.
                async with self._locks.setdefault(tenant, asyncio.Lock()):
                    return await self._workers.run(tenant, job)
            except RequestError as error:
                return error.failure

    def _tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Job[Tokenized]:
        length = _character_count(prompt)
        if length > _MAX_CHARACTERS:
            param = "prompt" if isinstance(prompt, Text) else "messages"
            message = f"{param} has {length} characters, but the limit is {_MAX_CHARACTERS}."
            raise invalid(message, param)
        if isinstance(prompt, Text):
            token_ids = yield from tokenize_in_windows(self._vocabulary, prompt)
        else:
            token_ids = yield from self._tokenize_chat(prompt)
        pieces: list[bytes] = []
        if with_pieces:
            # Equal tokens share one bytes object, which pickle then writes only once.
            piece_of = self._vocabulary.cached_piece
            for start in range(0, len(token_ids), _TOKENS_PER_PIECE):
                yield
                pieces += map(piece_of, token_ids[start : start + _TOKENS_PER_PIECE])
        return Tokenized(token_ids, pieces, self._context)

    def _tokenize_chat(self, chat: Chat) -> Job[list[int]]:
        try:
            encoded = yield from self._encode_chat(chat, _MAX_CHAT_TOKENS)
        except OversizeError as error:
            raise invalid(f"messages has {error}, too many to tokenize.", "messages") from None
        return encoded.token_ids

    def _detokenize(self, token_ids: list[int]) -> Job[str]:
        for start in range(0, len(token_ids), _TOKENS_PER_PIECE):
            part = token_ids[start : start + _TOKENS_PER_PIECE]
            require_known_ids(part, self._vocab_size, "tokens")
            yield
        # A token's text can depend on any number of its neighbours, so the ids are decoded in one
        # long piece. Unlike `decode`, `decode_batch` releases the GIL meanwhile.
        (text,) = self._vocabulary.backend.decode_batch([token_ids], skip_special_tokens=False)
        return str(text)


def _character_count(prompt: Chat | Text) -> int:
    """The length of a text, or of a chat's contents, tool calls and tools."""
    if isinstance(prompt, Text):
        return len(prompt.text)
    count = 0
    for message in prompt.messages:
        count += len(message["content"]) + len(str(message.get("tool_calls", "")))
    if prompt.tool_choice.mode != "none":
        count += sum(len(tool.description) + len(str(tool.parameters)) for tool in prompt.tools)
    return count
