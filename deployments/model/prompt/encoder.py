"""From a prompt, as chat or text, to token ids."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

from deployments.contracts.requests import Chat, Text
from deployments.model.prompt.chat_template import ChatTemplate, Media
from deployments.model.prompt.history import INSTRUCTION_ROLES
from deployments.model.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Encoded:
    token_ids: list[int]
    text: str | None = None
    """The prompt as the client wrote it, when the ids spell exactly that."""
    encoding: Any = None
    """Knows where each token lies in `text`."""
    media: Media | None = None


class PromptEncoder:
    def __init__(
        self,
        tokenizer: Any,
        vocabulary: Vocabulary,
        configured_template: str | None,
        processor: Any = None,
    ) -> None:
        self._vocabulary = vocabulary
        self.bos_token_id: int | None = tokenizer.bos_token_id
        # Clears any truncation and padding saved with the tokenizer. From here on it is only read.
        tokenizer.encode("a")
        self.template = ChatTemplate(tokenizer, configured_template, processor)

    def encode(self, prompt: Chat | Text) -> Encoded:
        if isinstance(prompt, Text):
            # Unlike encode, encode_batch releases the GIL.
            (encoding,) = self._vocabulary.backend.encode_batch(
                [prompt.text], add_special_tokens=prompt.add_special_tokens
            )
            return Encoded(encoding.ids, prompt.text, encoding)
        token_ids, media = self.template.render(prompt)
        return Encoded(token_ids, media=media)

    def surely_exceeds(self, prompt: Chat | Text, limit: int) -> bool:
        """True for a prompt so long that tokenizing it would be wasted time."""
        return character_count(prompt) > limit * self._vocabulary.longest_token

    def encode_end(self, prompt: Chat | Text | list[int], limit: int) -> Encoded:
        """Cuts a prompt from the front. A chat loses whole turns, and may still be too long after that."""
        if isinstance(prompt, Chat):
            return self._encode_latest_turns(prompt, limit)
        if isinstance(prompt, Text):
            ids = self.encode(
                replace(prompt, text=prompt.text[-limit * self._vocabulary.longest_token :])
            ).token_ids
        else:
            ids = prompt
        kept = ids[:1] if limit > 1 and ids[:1] == [self.bos_token_id] else []
        return Encoded(ids if len(ids) <= limit else kept + ids[len(kept) - limit :])

    def _encode_latest_turns(self, chat: Chat, limit: int) -> Encoded:
        def starting_at(start: int) -> Chat:
            instructions = [
                message for message in chat.messages[:start] if message["role"] in INSTRUCTION_ROLES
            ]
            return replace(chat, messages=instructions + chat.messages[start:])

        def fits(start: int) -> bool:
            shorter = starting_at(start)
            return (
                not self.surely_exceeds(shorter, limit)
                and len(self.encode(shorter).token_ids) <= limit
            )

        # A turn starts with a user message, so a reply or tool result never loses what it answers.
        turns = [
            index for index, message in enumerate(chat.messages) if message["role"] == "user"
        ] or [0]
        return self.encode(
            starting_at(turns[bisect_left(turns, True, hi=len(turns) - 1, key=fits)])
        )


def character_count(prompt: Chat | Text) -> int:
    if isinstance(prompt, Text):
        return len(prompt.text)
    tools = prompt.tools if prompt.tool_choice.mode != "none" else ()
    written = sum(
        len(message["content"]) + len(str(message.get("tool_calls", "")))
        for message in prompt.messages
    )
    return written + sum(len(tool.description) + len(str(tool.parameters)) for tool in tools)
