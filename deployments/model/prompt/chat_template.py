"""Chooses a model's chat template, and renders chats with it."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError, UndefinedError
from transformers.utils.chat_template_utils import render_jinja_template

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Chat, Picture, Tool
from deployments.model.checkpoint.download import LoadError
from deployments.model.output.detect import detect_markup
from deployments.model.output.schemas import function_definition
from deployments.model.prompt.history import Message
from deployments.model.prompt.images import content_parts, with_special_tokens_escaped
from deployments.model.prompt.plain_tools import with_plain_parameters
from deployments.model.prompt.traits import (
    SAMPLE_QUESTION,
    SAMPLE_TOOL,
    lists_tools,
    prints_results,
    probe_traits,
)

_FALLBACK_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message.role | capitalize }}: {{ message.content }}{{ '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# A model without a template has no end-of-turn token either, so the next speaker ends its reply.
_FALLBACK_STOPS = tuple(
    f"{gap}{role}:" for role in ("User", "Assistant", "System", "Tool") for gap in ("\n\n", "\n")
)
_TEXT_INPUTS = ("input_ids", "attention_mask")
# transformers marks control tokens with private-use characters, and removes a client's own marks.
_MARKER_CHARACTERS = "[\U000f0000-\U000f000f]"


class Media(NamedTuple):
    """The model's inputs for a prompt's images, such as pixel values."""

    inputs: dict[str, Any]
    """These are too large to keep while the request is queued."""
    remake: Callable[[], dict[str, Any]]
    """Makes the same inputs again."""


class _Sources(NamedTuple):
    """The Jinja text of a template. Some models have a second one for chats with tools."""

    default: str
    for_tools: str
    stops: tuple[str, ...] = ()


class ChatTemplate:
    """One model's chat template, with what is known about the conversations it accepts."""

    def __init__(self, tokenizer: Any, configured: str | None, processor: Any = None) -> None:
        """`configured` is the `chat_template` setting. Only a vision model has a `processor`."""
        self._tokenizer = tokenizer
        self._processor = processor
        self.takes_images = processor is not None
        self._sources = _choose_sources(tokenizer, configured, processor)
        self.added_token_pattern = _added_token_pattern(tokenizer)
        """Matches all that `render_tokens` may tokenize differently when a client wrote it."""
        self._wants_results_as_text = False
        self._wants_tool_list = False
        self._require_working(is_configured=bool(configured))
        if not self._try_render([SAMPLE_QUESTION], []):
            # A template that is meant only for chats with tools loops over them without asking.
            self._wants_tool_list = bool(self._try_render([SAMPLE_QUESTION], [SAMPLE_TOOL]))
        self._wants_results_as_text = self.takes_images and prints_results(self._try_render)
        self._reserved_kwargs = _renderer_parameters(tokenizer, processor)
        added_tokens = tokenizer.get_added_vocab()
        self.markup = detect_markup(
            self._try_render,
            self._sources.for_tools,
            added_tokens,
            lists_tools=lists_tools(self._try_render),
            response_template=getattr(tokenizer, "response_template", None),
        )
        self._traits = probe_traits(self._try_render, self._sources.default, self.markup)

        end_markers = self.markup.turn.end_markers
        self.end_ids = frozenset(added_tokens[each] for each in end_markers if each in added_tokens)
        """The tokens with which the template ends a turn. A checkpoint's configs may omit them."""
        spelled_ends = [each for each in end_markers[:1] if each not in added_tokens]
        self.stops = (*self._sources.stops, *spelled_ends)
        """Stop strings that every chat reply needs with this template."""

    def render_text(self, chat: Chat) -> str:
        """Returns a chat's text, in which an image is only the template's placeholder."""
        return str(self._render(chat, tokenize=False))

    def render_tokens(self, chat: Chat) -> tuple[list[int], Media | None]:
        """Returns a chat's token ids and, if it has images, their inputs."""
        if not chat.pictures:
            # A client that spells a control token, such as `<|im_end|>`, gets it as plain text.
            token_ids = self._render(
                chat,
                sanitize_control_tokens=True,
                tokenize=True,
                return_dict=False,
                tokenizer_kwargs={"verbose": False},
            )
            return token_ids, None

        def process() -> Any:
            return self._render(
                chat,
                sanitize_control_tokens=False,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )

        def image_inputs(processed: Any) -> dict[str, Any]:
            return {name: value for name, value in processed.items() if name not in _TEXT_INPUTS}

        processed = process()
        media = Media(image_inputs(processed), remake=lambda: image_inputs(process()))
        return processed["input_ids"][0].tolist(), media

    def _render(self, chat: Chat, **options: Any) -> Any:
        """Adapts and renders a client's chat. Whatever the template refuses becomes a 400."""
        self._require_allowed(chat)
        errors = []
        for attempt in _with_fallbacks(chat):
            try:
                return self._adapt_and_apply(attempt, **options)
            except RequestError:
                raise
            except Exception as error:  # A template can raise any kind of exception.
                errors.append(error)
        message = f"The model's chat template refused the messages: {str(errors[-1])[:500]}"
        raise invalid(message, "messages") from errors[-1]

    def _require_allowed(self, chat: Chat) -> None:
        if chat.pictures and not self.takes_images:
            param = chat.pictures[0].param
            message = f"{param} is an image, but this model takes only text."
            raise invalid(message, param, "invalid_image")
        reserved = self._reserved_kwargs & chat.template_kwargs.keys()
        if reserved:
            message = f"chat_template_kwargs cannot set {min(reserved)}."
            raise invalid(message, "chat_template_kwargs")

    def _adapt_and_apply(self, chat: Chat, **options: Any) -> Any:
        if chat.tool_choice.mode == "none":
            chat = replace(chat, tools=())
        if chat.pictures:
            # Not every processor honours `sanitize_control_tokens`, so the text is escaped here.
            added_tokens = self._tokenizer.added_tokens_decoder.values()
            special_tokens = [token.content for token in added_tokens if token.special]
            chat = with_special_tokens_escaped(chat, special_tokens)
        tools = list(chat.tools)
        messages = self._traits.adapt(chat.messages, tools)
        if not self._traits.lists_tools:
            # The adapted messages already describe the tools.
            tools = []
        return self._apply(
            messages,
            tools,
            chat.pictures,
            add_generation_prompt=chat.add_generation_prompt,
            continue_final_message=chat.continue_final_message,
            **options,
            **chat.template_kwargs,
        )

    def _apply(
        self,
        messages: list[Message],
        tools: list[Tool],
        pictures: tuple[Picture, ...] = (),
        *,
        tokenize: bool,
        **options: Any,
    ) -> Any:
        """Calls `apply_chat_template` in transformers."""
        uses_tools = bool(tools) or any(message["role"] == "tool" for message in messages)
        source = self._sources.for_tools if uses_tools else self._sources.default
        # A default template tests whether `tools` is None, but one for tools always loops over it.
        definitions = None
        if tools or source != self._sources.default or self._wants_tool_list:
            definitions = [function_definition(tool) for tool in tools]
        if self.takes_images:
            # A vision model's template expects each message's content as a list of parts.
            messages = [self._in_parts(message, pictures, tokenize) for message in messages]
        renderer = self._processor if pictures else self._tokenizer
        return renderer.apply_chat_template(
            messages, tools=definitions, chat_template=source, tokenize=tokenize, **options
        )

    def _in_parts(self, message: Message, pictures: tuple[Picture, ...], decoded: bool) -> Message:
        if message["role"] == "tool" and self._wants_results_as_text:
            return message
        return message | {"content": content_parts(message["content"], pictures, decoded=decoded)}

    def _require_working(self, *, is_configured: bool) -> None:
        """Fails the load if the template is plainly broken."""
        try:
            self._apply([SAMPLE_QUESTION], [], tokenize=False)
        except TemplateSyntaxError as error:
            raise LoadError(f"chat_template, line {error.lineno}: {error.message}") from error
        except Exception as error:
            # A working template may refuse the sample, for instance for lack of a system message.
            if is_configured and isinstance(error, UndefinedError):
                message = f"chat_template fails on a single user message: {error.message}"
                raise LoadError(message) from error

    def _try_render(self, messages: list[Message], tools: list[Tool], **options: Any) -> str:
        options.setdefault("add_generation_prompt", True)
        try:
            return str(self._apply(messages, tools, tokenize=False, **options))
        except Exception:
            return ""


def _with_fallbacks(chat: Chat) -> Iterator[Chat]:
    """Yields the chat, and then simpler ones for a template that refuses it."""
    yield chat
    if "reasoning_effort" in chat.template_kwargs:
        # Each model knows only some levels of effort.
        kwargs = dict(chat.template_kwargs)
        del kwargs["reasoning_effort"]
        chat = replace(chat, template_kwargs=kwargs)
        yield chat
    if chat.tools:
        yield replace(chat, tools=tuple(map(with_plain_parameters, chat.tools)))


def _choose_sources(tokenizer: Any, configured: str | None, processor: Any) -> _Sources:
    """Prefers the operator's template, then the processor's, the tokenizer's, and the fallback."""
    if configured:
        source = _read_configured(configured)
        return _Sources(source, source)
    if isinstance(getattr(processor, "chat_template", None), str):
        return _Sources(processor.chat_template, processor.chat_template)
    if tokenizer.chat_template:
        for_tools = tokenizer.get_chat_template(tools=[function_definition(SAMPLE_TOOL)])
        return _Sources(tokenizer.get_chat_template(), for_tools)
    source = _FALLBACK_TEMPLATE
    tokenizer_adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
    if tokenizer_adds_bos:
        source = "{{ bos_token }}" + source
    return _Sources(source, source, _FALLBACK_STOPS)


def _read_configured(setting: str) -> str:
    """The `chat_template` setting is either Jinja text or the path of a file."""
    if "{{" in setting or "{%" in setting:
        return setting
    try:
        return Path(setting.strip()).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        message = f"chat_template is neither a Jinja template nor a readable file: {error}"
        raise LoadError(message) from error


def _added_token_pattern(tokenizer: Any) -> re.Pattern[str]:
    """Matches the tokenizer's added tokens, except those that are ordinary whitespace."""
    added_tokens = tokenizer.added_tokens_decoder.values()
    spellings = [token.content for token in added_tokens if token.special or token.content.strip()]
    return re.compile("|".join([*map(re.escape, spellings), _MARKER_CHARACTERS]))


def _renderer_parameters(tokenizer: Any, processor: Any) -> set[str]:
    """The names that transformers would take as its own options, and not as template variables.

    A client that could set them could, among other things, replace the template.
    """
    functions = [render_jinja_template, tokenizer.apply_chat_template]
    if processor:
        functions.append(processor.apply_chat_template)
    names = {"self", "messages"}
    for function in functions:
        names.update(inspect.signature(function).parameters)
    # transformers only passes `documents` on to the template, so a client may set it.
    return names - {"documents"}
