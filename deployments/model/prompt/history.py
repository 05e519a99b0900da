"""Rewrites a conversation into what a chat template can take."""

import contextlib
import hashlib
import json
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from deployments.contracts.requests import Tool
from deployments.model.output.markup.syntax import GENERIC

Message = dict[str, Any]
INSTRUCTION_ROLES = ("system", "developer")

_TOOL_PROMPT = """You can call these functions:
<tools>{tools}</tools>

To call functions, answer in exactly this form:
<tool_call>[{{"name": "function_name", "arguments": {{"parameter": "value"}}}}]</tool_call>
When you have their results, or need no function, answer in plain words."""
# Small models copy results that stand in tags, and without the last sentence they repeat the call.
_RESULT = "The function {name} returned: {content}\n\n"
_AFTER_RESULTS = "Now answer in plain words, if you can."


def for_template(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def with_tool_prompt(messages: list[Message], tools: list[Tool]) -> list[Message]:
    """For a template that knows no tools."""
    listed = json.dumps([for_template(tool) for tool in tools], ensure_ascii=False)
    prompt: Message = {"role": "system", "content": _TOOL_PROMPT.format(tools=listed)}
    if messages[0]["role"] in INSTRUCTION_ROLES:
        return [_joined(messages[0], prompt), *messages[1:]]
    return [prompt, *messages]


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    written: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (
                _RESULT.format(name=result.get("name", "call"), content=result["content"])
                for result in run
            )
            _append_as_user(written, "".join(results) + _AFTER_RESULTS)
        else:
            written += map(_with_markup, run)
    return written


def _with_markup(message: Message) -> Message:
    if not (calls := message.get("tool_calls")):
        return message
    markup = GENERIC.write(
        [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    )
    return {"role": "assistant", "content": f"{message['content']}\n{markup}".lstrip("\n")}


def with_one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each call of a parallel turn is followed by its own result."""
    split: list[Message] = []
    later_calls: list[Message] = []
    for message in messages:
        if message["role"] == "tool" and later_calls:
            answered = (
                call for call in later_calls if call.get("id") == message.get("tool_call_id")
            )
            later_calls.remove(call := next(answered, later_calls[0]))
            if split[-1].get("tool_calls"):
                split[-1] = split[-1] | {"tool_calls": [call]}
            else:
                split.append({"role": "assistant", "content": "", "tool_calls": [call]})
        else:
            later_calls = list(message.get("tool_calls", ()))
            message = message | {"tool_calls": later_calls[:1]} if later_calls else message
        split.append(message)
    return split


def with_named_results(messages: list[Message]) -> list[Message]:
    """Some templates show which function a result is from, and clients send only the call's id."""
    names = {
        call.get("id"): call["function"]["name"]
        for m in messages
        for call in m.get("tool_calls", ())
    }
    return [
        {"name": names[m["tool_call_id"]]} | m
        if m["role"] == "tool" and m.get("tool_call_id", "") in names
        else m
        for m in messages
    ]


def with_short_ids(messages: list[Message]) -> list[Message]:
    """Mistral's templates refuse any id but nine letters and digits."""

    def short(call_id: str) -> str:
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]

    def shortened(message: Message) -> Message:
        if calls := message.get("tool_calls"):
            return message | {
                "tool_calls": [call | {"id": short(call.get("id", ""))} for call in calls]
            }
        is_result = message["role"] == "tool"
        return (
            message | {"tool_call_id": short(message.get("tool_call_id", ""))}
            if is_result
            else message
        )

    return list(map(shortened, messages))


def with_instructions_placed(messages: list[Message], first: bool, later: bool) -> list[Message]:
    """`first` and `later` say where the template takes a system message. Elsewhere it becomes user text, in place."""
    placed: list[Message] = []
    joins_next = False
    for message in messages:
        is_instruction = message["role"] in INSTRUCTION_ROLES
        if (
            is_instruction
            and not later
            and len(placed) == 1
            and placed[0]["role"] in INSTRUCTION_ROLES
        ):
            placed[0] = _joined(placed[0], message)
        elif (is_instruction and not (later if placed else first)) or (
            joins_next and message["role"] == "user"
        ):
            _append_as_user(placed, message["content"])
            joins_next = is_instruction
        else:
            placed.append(message)
            joins_next = False
    return placed


def with_alternating_roles(messages: list[Message]) -> list[Message]:
    """Joins a message to one of its role before it, and a user's to a tool result before it."""
    joined: list[Message] = []
    for message in messages:
        pair = (
            (joined[-1]["role"], message["role"])
            if joined and "tool_calls" not in joined[-1]
            else None
        )
        if pair in (("user", "user"), ("tool", "user")):
            joined[-1] = _joined(joined[-1], message)
        elif pair == ("assistant", "assistant"):
            joined[-1] = message | {"content": _joined(joined[-1], message)["content"]}
        else:
            joined.append(message)
    return joined


def with_object_arguments(messages: list[Message]) -> list[Message]:
    """Templates loop over a call's arguments. Of a call that was cut short, those that are whole are kept."""

    def mended(call: Message) -> Message:
        arguments = call["function"]["arguments"]
        with contextlib.suppress(ValueError):
            arguments = (
                from_json(arguments, allow_partial=True)
                if isinstance(arguments, str)
                else arguments
            )
        return call | {
            "function": call["function"]
            | {"arguments": arguments if isinstance(arguments, dict) else {}}
        }

    return [
        m | {"tool_calls": list(map(mended, m["tool_calls"]))} if "tool_calls" in m else m
        for m in messages
    ]


def _append_as_user(messages: list[Message], text: str) -> None:
    """Joins a user message before it, as many templates want the roles to alternate."""
    message = {"role": "user", "content": text}
    if messages and messages[-1]["role"] == "user":
        message = _joined(messages.pop(), message)
    messages.append(message)


def _joined(first: Message, second: Message) -> Message:
    return first | {"content": f"{first['content']}\n\n{second['content']}"}
