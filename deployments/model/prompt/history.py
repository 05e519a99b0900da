"""Rewrites a conversation into one that a chat template accepts.

Each function returns new messages and leaves the ones it was given unchanged.
"""

import json
from collections import OrderedDict, defaultdict, deque
from itertools import groupby, takewhile
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.known_formats import GENERIC
from deployments.model.output.schemas import function_definition

Message = dict[str, Any]
Call = dict[str, Any]
INSTRUCTION_ROLES = ("system", "developer")

_TOOL_PROMPT = """You can call these functions:
<tools>{tools}</tools>

To call functions, answer in exactly this form:
{example}
When you have their results, or need no function, answer in plain words."""
# A result is written as a sentence, because small models copy results that stand in tags.
_RESULT = "The function {name} returned: {content}\n\n"
# Without this reminder after the results, small models repeat the call.
_AFTER_RESULTS = "Now answer in plain words, if you can."


class _Conversation:
    """A list of messages under construction, in which a message can be merged into the last."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        # Each message's paragraphs are joined only at the end, so that merging copies no text.
        self._paragraphs: list[list[str]] = []

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    @property
    def last_has_calls(self) -> bool:
        return bool(self._messages) and "tool_calls" in self._messages[-1]

    def append(self, message: Message) -> None:
        self._messages.append(message)
        self._paragraphs.append([message["content"]])

    def extend_last(self, text: str) -> None:
        """Adds a paragraph to the last message."""
        self._paragraphs[-1].append(text)

    def absorb_last(self, message: Message) -> None:
        """Replaces the last message with this one, whose text then starts with the last one's."""
        self.extend_last(message["content"])
        self._messages[-1] = message

    def add_user_text(self, text: str) -> None:
        """Avoids two user messages in a row, because many templates want roles to alternate."""
        if self.last_role == "user":
            self.extend_last(text)
        else:
            self.append({"role": "user", "content": text})

    def finish(self) -> list[Message]:
        return [
            message | {"content": "\n\n".join(paragraphs)}
            for message, paragraphs in zip(self._messages, self._paragraphs, strict=True)
        ]


def with_developer_as_system(messages: list[Message]) -> list[Message]:
    return [
        message | {"role": "system"} if message["role"] == "developer" else message
        for message in messages
    ]


def without_empty_replies(messages: list[Message]) -> list[Message]:
    """Drops earlier replies that have no text and no call, as when a model only thought."""
    *earlier, last = messages
    kept = [
        message
        for message in earlier
        if message["role"] != "assistant" or message["content"] or message.get("tool_calls")
    ]
    return [*kept, last]


def with_tool_prompt(
    messages: list[Message], tools: list[Tool], call_format: ToolCallFormat
) -> list[Message]:
    """Describes the tools in the system message, for a template that does not list them."""
    listed = json.dumps([function_definition(tool) for tool in tools], ensure_ascii=False)
    example = call_format.write([("function_name", {"parameter": "value"})])
    prompt = _TOOL_PROMPT.format(tools=listed, example=example)
    first, *rest = messages
    if first["role"] in INSTRUCTION_ROLES:
        return [first | {"content": f"{first['content']}\n\n{prompt}"}, *rest]
    return [{"role": "system", "content": prompt}, *messages]


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    """Makes calls assistant text and results user text, for a template that knows no tools."""
    conversation = _Conversation()
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            conversation.add_user_text("".join(map(_result_as_text, run)) + _AFTER_RESULTS)
        else:
            for message in run:
                conversation.append(with_calls_in_content(message, GENERIC))
    return conversation.finish()


def _result_as_text(result: Message) -> str:
    return _RESULT.format(name=result.get("name", "call"), content=result["content"])


def with_calls_in_content(message: Message, call_format: ToolCallFormat) -> Message:
    if not message.get("tool_calls"):
        return message
    functions = [call["function"] for call in message["tool_calls"]]
    calls = call_format.write([(function["name"], function["arguments"]) for function in functions])
    return {"role": "assistant", "content": f"{message['content']}\n{calls}".lstrip("\n")}


class _UnansweredCalls:
    """The calls of one assistant message whose results have not come yet."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = OrderedDict(enumerate(calls))
        self._positions_by_id: dict[str | None, deque[int]] = defaultdict(deque)
        for position, call in enumerate(calls):
            self._positions_by_id[call.get("id")].append(position)

    def __bool__(self) -> bool:
        return bool(self._calls)

    def take(self, call_id: str | None) -> Call:
        """Removes and returns the first call with this id, or failing that the first of all."""
        if not self._positions_by_id[call_id]:
            first_call = next(iter(self._calls.values()))
            call_id = first_call.get("id")
        return self._calls.pop(self._positions_by_id[call_id].popleft())


def with_one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Splits parallel calls, so that each has a message of its own just before its result."""
    split: list[Message] = []
    unanswered = _UnansweredCalls([])
    for message in messages:
        if message["role"] == "tool" and unanswered:
            call = unanswered.take(message.get("tool_call_id"))
            if split[-1].get("tool_calls"):
                split[-1] = split[-1] | {"tool_calls": [call]}
            else:
                split.append({"role": "assistant", "content": "", "tool_calls": [call]})
            split.append(message)
        else:
            calls = message.get("tool_calls", [])
            unanswered = _UnansweredCalls(calls)
            split.append(message | {"tool_calls": calls[:1]} if calls else message)
    return split


def with_named_results(messages: list[Message]) -> list[Message]:
    """Gives each result its function's name, which some templates show and clients do not send."""
    name_of_call = {}
    for message in messages:
        for call in message.get("tool_calls", ()):
            name_of_call[call.get("id")] = call["function"]["name"]

    def named(message: Message) -> Message:
        call_id = message.get("tool_call_id", "")
        if message["role"] == "tool" and call_id in name_of_call:
            return {"name": name_of_call[call_id]} | message
        return message

    return [named(message) for message in messages]


def with_stray_results_as_text(messages: list[Message]) -> list[Message]:
    """Makes user text of a result that follows no call, as in a history that a client has cut."""
    conversation = _Conversation()
    may_have_result = False
    for message in messages:
        if message["role"] != "tool":
            may_have_result = bool(message.get("tool_calls"))
            conversation.append(message)
        elif may_have_result:
            conversation.append(message)
        else:
            conversation.add_user_text(_result_as_text(message).rstrip())
    return conversation.finish()


def with_user_first(messages: list[Message]) -> list[Message]:
    """Adds an empty user message after the instructions, unless the user speaks there."""
    instructions = list(takewhile(lambda message: message["role"] in INSTRUCTION_ROLES, messages))
    rest = messages[len(instructions) :]
    if rest and rest[0]["role"] == "user":
        return messages
    return [*instructions, {"role": "user", "content": ""}, *rest]


def with_instructions_placed(
    messages: list[Message], *, allowed_first: bool, allowed_later: bool
) -> list[Message]:
    """Turns each system message that the template refuses at its position into user text.

    The text stays where it was in the conversation, and joins the user messages next to it.
    """
    conversation = _Conversation()
    last_was_converted = False
    for message in messages:
        is_instruction = message["role"] in INSTRUCTION_ROLES
        allowed_here = allowed_later if conversation else allowed_first
        follows_first = len(conversation) == 1 and conversation.last_role in INSTRUCTION_ROLES
        if is_instruction and not allowed_here and follows_first:
            conversation.extend_last(message["content"])
        elif is_instruction and not allowed_here:
            conversation.add_user_text(message["content"])
            last_was_converted = True
        elif last_was_converted and message["role"] == "user":
            conversation.add_user_text(message["content"])
            last_was_converted = False
        else:
            conversation.append(message)
            last_was_converted = False
    return conversation.finish()


def with_alternating_roles(messages: list[Message]) -> list[Message]:
    """Merges user or assistant messages in a row, and a user message into a result before it."""
    conversation = _Conversation()
    for message in messages:
        roles = (conversation.last_role, message["role"])
        if conversation.last_has_calls:
            conversation.append(message)
        elif roles in (("user", "user"), ("tool", "user")):
            conversation.extend_last(message["content"])
        elif roles == ("assistant", "assistant"):
            # The later message's fields are kept, because it may have tool calls.
            conversation.absorb_last(message)
        else:
            conversation.append(message)
    return conversation.finish()
