"""From a prompt, as chat or text, to token ids."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, UndefinedError

from deployments.generation import Chat, Text, invalid
from deployments.model.download import LoadError
from deployments.model.vocabulary import Vocabulary

# For models with no template. They have no end-of-turn token either, so the next speaker ends a reply.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_PLAIN_STOPS = tuple(f"{gap}{role}:" for role in ("User", "Assistant", "System", "Tool") for gap in ("\n\n", "\n"))
_INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Encoded:
    token_ids: list[int]
    text: str | None = None
    """The prompt as the client wrote it, when the ids spell exactly that."""
    encoding: Any = None
    """Knows where each token lies in `text`."""


class PromptEncoder:
    def __init__(self, tokenizer: Any, vocabulary: Vocabulary, configured_template: str | None) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self.bos_token_id: int | None = tokenizer.bos_token_id
        # Also clears any truncation and padding saved with the tokenizer. From here on it is only read.
        self._adds_bos = tokenizer.encode("a")[:1] == [self.bos_token_id]
        self.chat_stops: tuple[str, ...] = ()
        if configured_template:
            self._template = _read_template(configured_template)
        elif tokenizer.chat_template:
            self._template = tokenizer.get_chat_template()
        else:
            self._template = ("{{ bos_token }}" if self._adds_bos else "") + _PLAIN_TEMPLATE
            self.chat_stops = _PLAIN_STOPS
        self._knows_developer = "'developer'" in self._template or '"developer"' in self._template
        try:
            self._render(Chat([{"role": "user", "content": "Hello"}]))
        except Exception as error:
            # A model's own template may want more than this, such as a system message.
            if isinstance(error, TemplateSyntaxError):
                raise LoadError(f"chat_template, line {error.lineno}: {error.message}") from error
            if configured_template and isinstance(error, UndefinedError):
                raise LoadError(f"chat_template fails on a single user message: {error.message}") from error

    def encode(self, prompt: Chat | Text) -> Encoded:
        if isinstance(prompt, Text):
            # Unlike encode, encode_batch releases the GIL.
            (encoding,) = self._vocabulary.backend.encode_batch(
                [prompt.text], add_special_tokens=prompt.add_special_tokens
            )
            return Encoded(encoding.ids, prompt.text, encoding)
        try:
            return Encoded(self._render(prompt))
        except Exception as error:  # a template can raise anything
            raise invalid(f"The model's chat template refused the messages: {error}", "messages") from error

    def surely_exceeds(self, prompt: Chat | Text, limit: int) -> bool:
        """True for a prompt so long that tokenizing it would be wasted time."""
        return character_count(prompt) > limit * self._vocabulary.longest_token

    def encode_end(self, prompt: Chat | Text | list[int], limit: int) -> Encoded:
        """Cuts a prompt from the front. A chat loses whole turns, and may still be too long after that."""
        if isinstance(prompt, Chat):
            return self._encode_latest_turns(prompt, limit)
        if isinstance(prompt, Text):
            ids = self.encode(replace(prompt, text=prompt.text[-limit * self._vocabulary.longest_token :])).token_ids
        else:
            ids = prompt
        kept = ids[:1] if limit > 1 and ids[:1] == [self.bos_token_id] else []
        return Encoded(ids if len(ids) <= limit else kept + ids[len(kept) - limit :])

    def _encode_latest_turns(self, chat: Chat, limit: int) -> Encoded:
        def starting_at(start: int) -> Chat:
            instructions = [message for message in chat.messages[:start] if message["role"] in _INSTRUCTION_ROLES]
            return replace(chat, messages=instructions + chat.messages[start:])

        def fits(start: int) -> bool:
            shorter = starting_at(start)
            return not self.surely_exceeds(shorter, limit) and len(self.encode(shorter).token_ids) <= limit

        # A turn starts with a user message, so a reply or tool result never loses what it answers.
        turns = [index for index, message in enumerate(chat.messages) if message["role"] == "user"] or [0]
        return self.encode(starting_at(turns[bisect_left(turns, True, hi=len(turns) - 1, key=fits)]))

    def _render(self, chat: Chat) -> list[int]:
        messages = [
            {**message, "role": "system"} if message["role"] == "developer" and not self._knows_developer else message
            for message in chat.messages
        ]
        token_ids: list[int] = self._tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            add_generation_prompt=chat.add_generation_prompt,
            continue_final_message=chat.continue_final_message,
            sanitize_control_tokens=True,  # a user who spells a control token gets text
            return_dict=False,
            tokenizer_kwargs={"verbose": False},
        )
        return token_ids


def character_count(prompt: Chat | Text) -> int:
    if isinstance(prompt, Text):
        return len(prompt.text)
    return sum(len(message["content"]) + len(str(message.get("tool_calls", ""))) for message in prompt.messages)


def _read_template(setting: str) -> str:
    if "{{" in setting or "{%" in setting:
        return setting
    try:
        return Path(setting.strip()).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise LoadError(f"chat_template is neither a Jinja template nor a readable file: {error}") from error
