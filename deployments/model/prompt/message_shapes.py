"""Gives earlier calls and reasoning the ids, types and field names that a template expects."""

import contextlib
import hashlib
import itertools
import json
from typing import Any

from pydantic_core import from_json

from deployments.model.output.learning.probes import MessageShape, named_id
from deployments.model.prompt.history import Call, Message


def with_short_ids(messages: list[Message]) -> list[Message]:
    """Hashes the calls' ids, because Mistral's templates take only nine letters and digits."""

    def short(call_id: str) -> str:
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]

    def shortened(message: Message) -> Message:
        if message.get("tool_calls"):
            calls = [call | {"id": short(call.get("id", ""))} for call in message["tool_calls"]]
            return message | {"tool_calls": calls}
        if message["role"] == "tool":
            return message | {"tool_call_id": short(message.get("tool_call_id", ""))}
        return message

    return [shortened(message) for message in messages]


def with_named_ids(messages: list[Message]) -> list[Message]:
    """Gives the calls ids such as `functions.weather:0`, numbered through the conversation."""
    numbers = itertools.count()
    new_ids: dict[str | None, str] = {}

    def renamed(call: Call) -> Call:
        new_ids[call.get("id")] = named_id(call["function"]["name"], next(numbers))
        return call | {"id": new_ids[call.get("id")]}

    def with_new_ids(message: Message) -> Message:
        if message.get("tool_calls"):
            return message | {"tool_calls": [renamed(call) for call in message["tool_calls"]]}
        if message["role"] == "tool" and message.get("tool_call_id") in new_ids:
            return message | {"tool_call_id": new_ids[message.get("tool_call_id")]}
        return message

    return [with_new_ids(message) for message in messages]


def with_repaired_arguments(messages: list[Message], *, as_text: bool) -> list[Message]:
    """Makes every call's arguments an object, or the JSON text of one."""

    def repaired(call: Call) -> Call:
        arguments = arguments_object(call)
        written = json.dumps(arguments, ensure_ascii=False) if as_text else arguments
        return call | {"function": call["function"] | {"arguments": written}}

    def with_repaired_calls(message: Message) -> Message:
        if "tool_calls" not in message:
            return message
        return message | {"tool_calls": [repaired(call) for call in message["tool_calls"]]}

    return [with_repaired_calls(message) for message in messages]


def arguments_object(call: Call) -> dict[str, Any]:
    """A call's arguments. If its JSON was cut short, these are the arguments that are complete."""
    arguments = call["function"]["arguments"]
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = from_json(arguments, allow_partial=True)
    return arguments if isinstance(arguments, dict) else {}


def with_reasoning_field(messages: list[Message], shape: MessageShape) -> list[Message]:
    """Copies `reasoning_content` to the field that the template reads."""

    def reshaped(message: Message) -> Message:
        reasoning = message.get("reasoning_content", "")
        if message["role"] != "assistant" or not (reasoning or shape.requires_reasoning):
            return message
        return message | {shape.reasoning_field: reasoning}

    return [reshaped(message) for message in messages]


def with_text_beside_calls_as_reasoning(messages: list[Message]) -> list[Message]:
    """For gpt-oss, whose template refuses a call that has both text and reasoning."""

    def merged(message: Message) -> Message:
        if not all(message.get(key) for key in ("tool_calls", "content", "reasoning_content")):
            return message
        reasoning = f"{message['reasoning_content']}\n\n{message['content']}"
        return message | {"content": "", "reasoning_content": reasoning}

    return [merged(message) for message in messages]
