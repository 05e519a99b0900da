"""Renders sample turns, whose words are easy to find in the result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from deployments.contracts.requests import Tool
from deployments.model.output.formats import NamedCall

QUESTION = "Probe question"
TEXT = "Probe answer"
REASONING = "Probe reasoning"
FIRST_NAME = "probe_first"
SECOND_NAME = "probe_second"
FIRST_KEY = "probe_a"
SECOND_KEY = "probe_b"
VALUE = "probe value"
# Mistral's templates refuse an id that is not nine characters long.
CALL_IDS = ("probeid0a", "probeid0b")

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Render(Protocol):
    def __call__(self, messages: list[dict[str, Any]], tools: list[Tool], **options: Any) -> str:
        """Applies the chat template with these options. Returns "" if the template refuses."""


@dataclass(frozen=True)
class MessageShape:
    """How a template wants an assistant's message, where templates differ."""

    reasoning_field: str = "reasoning_content"
    requires_reasoning: bool = False
    """Whether the field has to be there even if it is empty."""
    arguments_as_text: bool = False
    """Whether a call's arguments are JSON text, and not an object."""
    named_ids: bool = False
    """Whether a call's id holds its tool's name, as in Kimi's `functions.weather:0`."""


@dataclass(frozen=True)
class Probes:
    """Each method returns what the template writes after the user's question, or "" on refusal."""

    render: Render
    shape: MessageShape = MessageShape()

    def prompts(self) -> list[str]:
        """The generation prompts with thinking on, off, and left to the template."""
        switches = [_thinking(True), _thinking(False), {}]
        return [self._after_question([], (), add_generation_prompt=True, **on) for on in switches]

    def turn(
        self,
        text: str = "",
        reasoning: str = "",
        calls: Sequence[NamedCall] = (),
        *,
        answered: bool = False,
    ) -> str:
        """An assistant's turn. If it is `answered`, a tool or the user has the next turn."""
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if reasoning or self.shape.requires_reasoning:
            message[self.shape.reasoning_field] = reasoning
        answers = [{"role": "user", "content": "Thanks"}]
        if calls:
            message["tool_calls"] = [self._call(index, *call) for index, call in enumerate(calls)]
            answers = [_result_of(call) for call in message["tool_calls"]]
        messages = [message, *answers] if answered else [message]
        return self._after_question(messages, calls, add_generation_prompt=False, **_thinking(True))

    def _call(self, index: int, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        function: dict[str, Any] = {"name": name, "arguments": arguments}
        if self.shape.arguments_as_text:
            function["arguments"] = json.dumps(arguments, ensure_ascii=False)
        call_id = named_id(name, index) if self.shape.named_ids else CALL_IDS[index]
        return {"type": "function", "id": call_id, "function": function}

    def _after_question(
        self, messages: list[dict[str, Any]], calls: Sequence[NamedCall], **options: Any
    ) -> str:
        messages = [{"role": "user", "content": QUESTION}, *messages]
        rendered = self.render(messages, tools_for(calls), **options)
        # A template that knows no tools may refuse them.
        rendered = rendered or self.render(messages, [], **options)
        return rendered.rpartition(QUESTION)[2] if QUESTION in rendered else ""


def named_id(name: str, index: int) -> str:
    return f"functions.{name}:{index}"


def tools_for(calls: Sequence[NamedCall]) -> list[Tool]:
    """The two sample tools, with schemas that fit these calls."""
    arguments_of = {FIRST_NAME: {FIRST_KEY: VALUE}, SECOND_NAME: {}} | dict(calls)
    return [Tool(name, "Probes.", _schema_of(each)) for name, each in arguments_of.items()]


def _schema_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: _schema_of(each) | {"description": "A"} for key, each in value.items()}
        return {"type": "object", "properties": properties}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0])}
    return {"type": _TYPES[type(value)]}


def _result_of(call: dict[str, Any]) -> dict[str, Any]:
    name = call["function"]["name"]
    return {"role": "tool", "content": "Done", "name": name, "tool_call_id": call["id"]}


def _thinking(enabled: bool) -> dict[str, bool]:
    return {"enable_thinking": enabled, "thinking": enabled}
