"""A model's chat template, what it can take, and rendering a chat with it."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, UndefinedError
from transformers.utils.chat_template_utils import render_jinja_template

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Chat, Picture, Tool
from deployments.model.checkpoint.download import LoadError
from deployments.model.output.markup.detect import detect_markup
from deployments.model.output.markup.syntax import GENERIC
from deployments.model.prompt import history
from deployments.model.prompt.history import Message
from deployments.model.prompt.images import as_parts, with_tokens_broken

# For models with no template. They have no end-of-turn token either, so the next speaker ends a reply.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_PLAIN_STOPS = tuple(
    f"{gap}{role}:" for role in ("User", "Assistant", "System", "Tool") for gap in ("\n\n", "\n")
)
_TEXT_INPUTS = ("input_ids", "attention_mask")
_PROBE_TOOL = Tool(
    "probe0",
    "Probes.",
    {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}},
)

Media = Callable[[], dict[str, Any]]


class ChatTemplate:
    def __init__(self, tokenizer: Any, configured: str | None, processor: Any = None) -> None:
        self._tokenizer, self._processor = tokenizer, processor
        self.takes_images = processor is not None
        self.stops: tuple[str, ...] = ()
        if configured:
            self._source = self._source_for_tools = _read_template(configured)
        elif isinstance(getattr(processor, "chat_template", None), str):
            self._source = self._source_for_tools = processor.chat_template
        elif tokenizer.chat_template:
            self._source = tokenizer.get_chat_template()
            self._source_for_tools = tokenizer.get_chat_template(
                tools=[history.for_template(_PROBE_TOOL)]
            )
        else:
            adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
            self._source = self._source_for_tools = (
                "{{ bos_token }}" if adds_bos else ""
            ) + _PLAIN_TEMPLATE
            self.stops = _PLAIN_STOPS
        self._require_working(bool(configured))
        # These would be arguments of the renderer, the template itself among them, and not variables.
        renderers = (
            tokenizer.apply_chat_template,
            (processor or tokenizer).apply_chat_template,
            render_jinja_template,
        )
        self._reserved = {"self", "messages"}.union(
            *(inspect.signature(f).parameters for f in renderers)
        ) - {"documents"}
        self._knows_developer = "'developer'" in self._source or '"developer"' in self._source
        opaque = not self._shows_in_order(_probe("user")) and not self._shows_in_order(
            _probe("system", "user")
        )
        self._takes_first_system = opaque or self._shows_in_order(_probe("system", "user"))
        self._takes_later_system = opaque or self._shows_in_order(
            _probe("system", "user", "assistant", "system", "user")
        )
        lists_tools = _PROBE_TOOL.name in self._try_render(
            [{"role": "user", "content": "Hello"}], [_PROBE_TOOL]
        )
        self.markup = detect_markup(
            self._source_for_tools, lists_tools, getattr(tokenizer, "response_template", None)
        )
        self._takes_parallel_calls = "probe2" in self._try_render(
            _tool_loop(calls=2), [_PROBE_TOOL]
        )
        loop, system = _tool_loop(calls=1), {"role": "system", "content": "Rules"}
        self._keeps_system_in_loops = "Rules" in self._try_render([system, *loop], [_PROBE_TOOL])
        self._wants_alternation = not self._try_render(_probe("user", "user"), []) or (
            self.markup.calls is not GENERIC
            and not self._try_render([*loop, *_probe("user")], [_PROBE_TOOL])
        )

    def render(self, chat: Chat) -> tuple[list[int], Media | None]:
        if chat.pictures and not self.takes_images:
            param = chat.pictures[0].param
            raise invalid(
                f"{param} is an image, but this model takes only text.", param, "invalid_image"
            )
        if reserved := sorted(self._reserved & chat.template_kwargs.keys()):
            raise invalid(f"chat_template_kwargs cannot set {reserved[0]}.", "chat_template_kwargs")
        if chat.pictures:  # processors cannot be relied on to sanitize
            chat = with_tokens_broken(
                chat,
                [
                    token.content
                    for token in self._tokenizer.added_tokens_decoder.values()
                    if token.special
                ],
            )
        tools = list(chat.tools) if chat.tool_choice.mode != "none" else []
        try:
            apply = partial(
                self._apply,
                self._adapt(chat.messages, tools),
                [] if self.markup.calls is GENERIC else tools,
                chat.pictures,
                add_generation_prompt=chat.add_generation_prompt,
                continue_final_message=chat.continue_final_message,
                sanitize_control_tokens=not chat.pictures,  # a user who spells a control token gets text
                **chat.template_kwargs,
            )
            if not chat.pictures:
                return apply(return_dict=False, tokenizer_kwargs={"verbose": False}), None
            process = partial(apply, tokenize=True, return_dict=True, return_tensors="pt")
            return process()["input_ids"][0].tolist(), lambda: {
                k: v for k, v in process().items() if k not in _TEXT_INPUTS
            }
        except RequestError:
            raise
        except Exception as error:  # a template can raise anything
            if (
                "reasoning_effort" in chat.template_kwargs
            ):  # each model knows only some of the levels
                kwargs = {
                    name: value
                    for name, value in chat.template_kwargs.items()
                    if name != "reasoning_effort"
                }
                return self.render(replace(chat, template_kwargs=kwargs))
            raise invalid(
                f"The model's chat template refused the messages: {str(error)[:500]}", "messages"
            ) from error

    def _adapt(self, messages: list[Message], tools: list[Tool]) -> list[Message]:
        if not self._knows_developer:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        messages = history.with_named_results(messages)
        if self.markup.calls is GENERIC:
            messages = history.with_calls_as_text(
                history.with_tool_prompt(messages, tools) if tools else messages
            )
        else:
            messages = history.with_object_arguments(messages)
            if not self._takes_parallel_calls:
                messages = history.with_one_call_a_turn(messages)
            if self.markup.calls.name.startswith("mistral"):
                messages = history.with_short_ids(messages)
        in_loop = bool(tools) or messages[-1]["role"] == "tool"
        loses_system = (
            in_loop and self.markup.calls is not GENERIC and not self._keeps_system_in_loops
        )
        first, later = (
            takes and not loses_system
            for takes in (self._takes_first_system, self._takes_later_system)
        )
        messages = history.with_instructions_placed(messages, first, later)
        return history.with_alternating_roles(messages) if self._wants_alternation else messages

    def _apply(
        self,
        messages: list[Message],
        tools: list[Tool],
        pictures: tuple[Picture, ...] = (),
        **options: Any,
    ) -> Any:
        uses_tools = tools or any(message["role"] == "tool" for message in messages)
        source = self._source_for_tools if uses_tools else self._source
        listed = list(map(history.for_template, tools)) or (None if source == self._source else [])
        if self.takes_images:  # such templates loop over the parts
            messages = [
                message | {"content": as_parts(message["content"], pictures)}
                for message in messages
            ]
        return (self._processor if pictures else self._tokenizer).apply_chat_template(
            messages, tools=listed, chat_template=source, **options
        )

    def _require_working(self, configured: bool) -> None:
        try:
            self._apply([{"role": "user", "content": "Hello"}], [], tokenize=False)
        except Exception as error:
            # A model's own template may want more than this, such as a system message.
            if isinstance(error, TemplateSyntaxError):
                raise LoadError(f"chat_template, line {error.lineno}: {error.message}") from error
            if configured and isinstance(error, UndefinedError):
                raise LoadError(
                    f"chat_template fails on a single user message: {error.message}"
                ) from error

    def _try_render(self, messages: list[Message], tools: list[Tool]) -> str:
        try:
            return str(self._apply(messages, tools, tokenize=False, add_generation_prompt=True))
        except Exception:
            return ""

    def _shows_in_order(self, messages: list[Message]) -> bool:
        rendered = self._try_render(messages, [])
        places = [rendered.find(message["content"]) for message in messages]
        return min(places) >= 0 and places == sorted(places)


def _probe(*roles: str) -> list[Message]:
    return [{"role": role, "content": f"probe{index}"} for index, role in enumerate(roles)]


def _tool_loop(calls: int) -> list[Message]:
    ids = {f"probe{number}": str(number) * 9 for number in range(1, calls + 1)}
    made = [
        {"type": "function", "id": ids[name], "function": {"name": name, "arguments": {"a": "b"}}}
        for name in ids
    ]
    results = [
        {"role": "tool", "content": "Done", "name": "probe1", "tool_call_id": each}
        for each in ids.values()
    ]
    return [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "", "tool_calls": made},
        *results,
    ]


def _read_template(setting: str) -> str:
    if "{{" in setting or "{%" in setting:
        return setting
    try:
        return Path(setting.strip()).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise LoadError(
            f"chat_template is neither a Jinja template nor a readable file: {error}"
        ) from error
