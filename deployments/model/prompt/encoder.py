"""Turns a text or a chat into token ids, and truncates one that is too long.

The methods are jobs, so that a long prompt takes turns with other tenants' work.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from deployments.contracts.requests import Chat, Text
from deployments.model.prompt.chat_template import ChatTemplate, Media
from deployments.model.prompt.history import INSTRUCTION_ROLES
from deployments.model.prompt.infilling import Infilling
from deployments.model.prompt.oversize import (
    OversizeError,
    end_of,
    require_renderable,
    require_tokenizable,
    texts_in,
)
from deployments.model.prompt.tool_images import ToolImages
from deployments.model.prompt.windows import tokenize_in_windows
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import Job

# transformers calls the tokenizer twice for each control token that a client spells out.
_MOST_SPELLED_TOKENS = 2**15


@dataclass(frozen=True)
class Encoded:
    """A prompt's token ids, with what `echo` and images need beside them."""

    token_ids: list[int]
    text: str | None = None
    """The prompt as the client wrote it, if the ids spell exactly that."""
    encoding: Any = None
    """The `tokenizers.Encoding`, which knows where each token lies in `text`."""
    media: Media | None = None


class PromptEncoder:
    """Encodes the prompts of one model."""

    def __init__(
        self,
        tokenizer: Any,
        vocabulary: Vocabulary,
        configured_template: str | None,
        processor: Any = None,
    ) -> None:
        self._vocabulary = vocabulary
        self.bos_token_id: int | None = tokenizer.bos_token_id
        # A first call through transformers clears any truncation and padding that were saved with
        # the tokenizer. Later calls change nothing in it, so threads can share it.
        tokenizer.encode("a")
        self.template = ChatTemplate(tokenizer, configured_template, processor)
        self._tool_images = ToolImages(self.template)
        self.infilling = Infilling(vocabulary)

    def encode(self, prompt: Chat | Text, limit: int) -> Job[Encoded]:
        """Encodes a whole prompt, or raises OversizeError if it is far past `limit` tokens.

        A prompt that is only somewhat past the limit is still encoded.
        """
        if isinstance(prompt, Chat):
            encode_chat = partial(self._encode_chat, limit=limit)
            return (yield from self._tool_images.encode(prompt, encode_chat))
        if prompt.suffix:
            return Encoded((yield from self.infilling.encode(prompt, limit)))
        yield from require_tokenizable(self._vocabulary, prompt.text, limit)
        return self._encode_text(prompt)

    def encode_if_fits(self, prompt: Chat | Text, limit: int) -> Job[Encoded | None]:
        """Returns None for a prompt of more than `limit` tokens."""
        try:
            encoded = yield from self.encode(prompt, limit)
        except OversizeError:
            return None
        return encoded if len(encoded.token_ids) <= limit else None

    def encode_end(self, prompt: Text, limit: int) -> Job[Encoded]:
        """Encodes the last `limit` tokens of a text, or with a suffix those nearest the gap."""
        if prompt.suffix:
            return Encoded((yield from self.infilling.encode_near_cursor(prompt, limit)))
        text = yield from end_of(self._vocabulary, prompt.text, limit)
        token_ids = self._encode_text(replace(prompt, text=text)).token_ids
        return self.keep_end(token_ids, limit)

    def keep_end(self, token_ids: list[int], limit: int) -> Encoded:
        """Cuts token ids from the front. A BOS token stays, because models rely on it."""
        if len(token_ids) <= limit:
            return Encoded(token_ids)
        if token_ids[0] == self.bos_token_id and limit > 1:
            return Encoded([token_ids[0], *token_ids[-(limit - 1) :]])
        return Encoded(token_ids[-limit:])

    def latest_turns(self, chat: Chat, limit: int) -> Job[Chat]:
        """Drops as few of the oldest turns as will make a chat fit, but never the last turn."""
        # A turn starts with a user message, so a reply or tool result never loses what it answers.
        starts = [index for index, message in enumerate(chat.messages) if message["role"] == "user"]
        if not starts:
            return chat
        # This is a binary search for the first turn to keep.
        low = 0
        high = len(starts) - 1
        while low < high:
            yield
            middle = (low + high) // 2
            if (yield from self.encode_if_fits(_starting_at(chat, starts[middle]), limit)):
                high = middle
            else:
                low = middle + 1
        return _starting_at(chat, starts[low])

    def _encode_text(self, prompt: Text) -> Encoded:
        encoding = self._vocabulary.encoding_of(prompt.text, prompt.add_special_tokens)
        return Encoded(encoding.ids, prompt.text, encoding)

    def _encode_chat(self, chat: Chat, limit: int) -> Job[Encoded]:
        require_renderable(chat, limit)
        text = self.template.render_text(chat)
        yield from require_tokenizable(self._vocabulary, text, limit)
        spelled_tokens = self._count_spelled_tokens(chat, min(limit, _MOST_SPELLED_TOKENS))
        if spelled_tokens or chat.pictures:
            # The text alone cannot tell the client's control tokens from the template's, and it
            # lacks the images' tokens. transformers renders such a chat again, and tokenizes it.
            yield
            token_ids, media = self.template.render_tokens(chat)
            return Encoded(token_ids, media=media)
        rendered = Text(text, add_special_tokens=False)
        return Encoded((yield from tokenize_in_windows(self._vocabulary, rendered)))

    def _count_spelled_tokens(self, chat: Chat, most: int) -> int:
        """Counts the added tokens, such as `<|im_end|>`, that the client wrote in the chat."""
        matches = self.template.added_token_pattern.finditer("\n".join(texts_in(chat)))
        count = sum(1 for _ in islice(matches, most + 1))
        if count > most:
            raise OversizeError(f"more than {most} special tokens written as text")
        return count


def _starting_at(chat: Chat, start: int) -> Chat:
    """Drops the messages before an index, except for system and developer messages."""
    dropped = chat.messages[:start]
    instructions = [message for message in dropped if message["role"] in INSTRUCTION_ROLES]
    return replace(chat, messages=instructions + chat.messages[start:])
