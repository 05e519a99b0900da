"""Answers /tokenize and /detokenize in a thread of their own, so that they never delay the model's work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deployments.contracts.events import Tokenized
from deployments.contracts.failures import Failure, RequestError, invalid, overloaded
from deployments.contracts.requests import Chat, Text
from deployments.model.prompt.admission import require_known_ids
from deployments.model.prompt.encoder import character_count
from deployments.model.tokens.vocabulary import Vocabulary

_MAX_CHARACTERS = 2**21
_MAX_CALLS = 32
_Result = TypeVar("_Result")


class Tokenizing:
    def __init__(
        self,
        vocabulary: Vocabulary,
        size: int,
        context: int,
        encode: Callable[[Chat | Text], list[int]],
    ) -> None:
        self._vocabulary, self._size, self._context, self._encode = (
            vocabulary,
            size,
            context,
            encode,
        )
        self._thread = ThreadPoolExecutor(1, "tokenizer")
        self._calls = 0

    async def tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Tokenized | Failure:
        def work() -> Tokenized:
            if (length := character_count(prompt)) > _MAX_CHARACTERS:
                param = "prompt" if isinstance(prompt, Text) else "messages"
                raise invalid(
                    f"{param} has {length} characters, but the limit is {_MAX_CHARACTERS}.", param
                )
            token_ids = self._encode(prompt)
            pieces = (
                {token: self._vocabulary.piece(token) for token in set(token_ids)}
                if with_pieces
                else {}
            )
            return Tokenized(
                token_ids,
                [pieces[token] for token in token_ids] if with_pieces else [],
                self._context,
            )

        return await self._run(work)

    async def detokenize(self, token_ids: list[int]) -> str | Failure:
        def work() -> str:
            require_known_ids(token_ids, self._size, "tokens")
            return self._vocabulary.decode(token_ids)

        return await self._run(work)

    async def _run(self, work: Callable[[], _Result]) -> _Result | Failure:
        if self._calls >= _MAX_CALLS:
            return overloaded("The tokenizer's queue is full. Try again shortly.").failure
        self._calls += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except RequestError as error:
            return error.failure
        finally:
            self._calls -= 1
