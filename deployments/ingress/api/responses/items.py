"""A response's input items: as clients send them, and as they are stored.

An agent sends its whole history with every turn, and that may have begun on another server. So an
item that no model here can use is left out or becomes a note, and is never refused.
"""

import json
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from deployments.contracts.failures import invalid
from deployments.contracts.notes import left_out
from deployments.ingress.api.common.content_parts import reasoning_text
from deployments.ingress.api.common.fields import MAX_MESSAGES, Body, Schema, at_most, required
from deployments.ingress.api.responses.parts import InputPart, Parts, output_parts
from deployments.ingress.api.responses.tools import usable_tools
from deployments.validation import AnyCase

StoredItem = dict[str, Any]
"""An input or output item with every field filled in, as the database and replies hold it."""

ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "additional_tools": "at",
}
"""The prefix of an item's id, for each type of item that this server keeps."""


class InputItem(Body):
    """A message, reasoning, a tool's call or output, more tools, or a reference to an item."""

    type: str | None = None
    id: Annotated[str, Field(max_length=256)] | None = None
    role: Annotated[Literal["system", "developer", "user", "assistant"], AnyCase] | None = None
    content: Parts | None = None
    summary: Parts = []
    reasoning: Any = None
    reasoning_content: Any = None
    author: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: str | None = None
    action: Schema = {}
    output: Any = None
    tools: Annotated[list[Any], AfterValidator(usable_tools)] = []

    @property
    def item_type(self) -> str:
        """The type that was given, or else the type that the item's fields imply."""
        if self.type:
            return self.type
        if self.id and not self.role:
            return "item_reference"
        return "message"

    def to_stored(self, path: str) -> list[StoredItem]:
        """The items that stand for this one, of which there may be none. Errors name `path`."""
        translate = _TRANSLATIONS.get(self.item_type)
        return translate(self, path) if translate else []


def _stored(item_type: str, item_id: str | None, **fields: Any) -> StoredItem:
    item_id = item_id or f"{ID_PREFIXES[item_type]}_{uuid.uuid4().hex}"
    return {"type": item_type, "id": item_id, "status": "completed"} | fields


def _require(item: InputItem, path: str, *names: str) -> None:
    for name in names:
        if getattr(item, name) is None:
            raise required(f"{path}.{name}")


def _typed(text_type: str, texts: list[str]) -> list[dict[str, Any]]:
    return [{"type": text_type, "text": text} for text in texts]


def _message(item: InputItem, path: str) -> list[StoredItem]:
    _require(item, path, "role", "content")
    parts = item.content or []
    if item.role == "assistant":
        return _assistant_message(item, parts)
    content = [part.as_attached(f"{path}.content[{index}]") for index, part in enumerate(parts)]
    return [_stored("message", item.id, role=item.role, content=content)]


def _assistant_message(item: InputItem, parts: list[InputPart]) -> list[StoredItem]:
    """Reasoning that a client has put in the message, as chat has it, gets an item of its own."""
    texts = [part.to_text() for part in parts if not part.is_reasoning]
    content = _typed("output_text", texts)
    for part in content:
        part.update(annotations=[], logprobs=[])
    message = _stored("message", item.id, role="assistant", content=content)
    in_parts = [part.to_reasoning() for part in parts if part.is_reasoning]
    thought = reasoning_text(item.reasoning_content or item.reasoning)
    thought = thought or "\n".join(filter(None, in_parts))
    if not thought:
        return [message]
    reasoning = _stored("reasoning", None, summary=[], content=_typed("reasoning_text", [thought]))
    return [reasoning, message]


def _reasoning(item: InputItem, path: str) -> list[StoredItem]:
    """Only readable text is kept. No model here can read `encrypted_content`."""

    def readable(parts: list[InputPart]) -> list[str]:
        return [text for part in parts if (text := part.to_reasoning())]

    summary = _typed("summary_text", readable(item.summary))
    content = _typed("reasoning_text", readable(item.content or []))
    return [_stored("reasoning", item.id, summary=summary, content=content)]


def _names_in_call(item: InputItem) -> dict[str, Any]:
    return item.model_dump(include={"call_id", "name", "namespace"}, exclude_none=True)


def _function_call(item: InputItem, path: str) -> list[StoredItem]:
    _require(item, path, "call_id", "name", "arguments")
    if not isinstance(item.arguments, str):
        raise invalid(f"{path}.arguments should be a string.", f"{path}.arguments")
    return [_stored("function_call", item.id, **_names_in_call(item), arguments=item.arguments)]


def _custom_call(item: InputItem, path: str) -> list[StoredItem]:
    _require(item, path, "call_id", "name", "input")
    return [_stored("custom_tool_call", item.id, **_names_in_call(item), input=item.input)]


def _call_output(item: InputItem, path: str) -> list[StoredItem]:
    _require(item, path, "output")
    output = item.output
    parts = output_parts(output, f"{path}.output")
    if item.call_id is None:  # Codex reports events in this way, and they answer no call.
        heading = f"Output of {item.name or 'a tool'}:"
        return [_user_text(item, [heading, *(part.to_text() for part in parts)])]
    if not isinstance(output, str):
        output = [part.as_result() for part in parts]
    return [_stored(item.item_type, item.id, call_id=item.call_id, output=output)]


def _shell_call(item: InputItem, path: str) -> list[StoredItem]:
    """Codex answers this call with a `function_call_output`, which would be left without a call."""
    call = {"call_id": item.call_id or item.id or "", "name": "local_shell"}
    arguments = json.dumps(item.action, ensure_ascii=False)
    return [_stored("function_call", item.id, **call, arguments=arguments)]


def _shell_output(item: InputItem, path: str) -> list[StoredItem]:
    """OpenAI's form of this item has the call's id as its own."""
    fields = {"type": "function_call_output", "id": None, "call_id": item.call_id or item.id}
    return _call_output(item.model_copy(update=fields), path)


def _search_call(item: InputItem, path: str) -> list[StoredItem]:
    """A search without a `call_id` is one that a server ran."""
    if item.call_id is None:
        return []
    # A number such as 1e999 was parsed as infinity, which cannot be stored.
    arguments = json.loads(json.dumps(item.arguments or {}), parse_constant=lambda _: None)
    fields = {"call_id": item.call_id, "execution": "client", "arguments": arguments}
    return [_stored("tool_search_call", item.id, **fields)]


def _search_output(item: InputItem, path: str) -> list[StoredItem]:
    if item.call_id is None:
        return _additional_tools(item, path)
    fields = {"call_id": item.call_id, "execution": "client", "tools": item.tools}
    return [_stored("tool_search_output", item.id, **fields)]


def _additional_tools(item: InputItem, path: str) -> list[StoredItem]:
    return [_stored("additional_tools", item.id, role="developer", tools=item.tools)]


def _agent_message(item: InputItem, path: str) -> list[StoredItem]:
    """What one of Codex's agents tells another."""
    heading = f"Message from {item.author or 'another agent'}:"
    return [_user_text(item, [heading, *(part.to_text() for part in item.content or [])])]


def _compaction(item: InputItem, path: str) -> list[StoredItem]:
    return [_user_text(item, [left_out("An encrypted summary of earlier turns")])]


def _user_text(item: InputItem, texts: list[str]) -> StoredItem:
    return _stored("message", item.id, role="user", content=_typed("input_text", texts))


_TRANSLATIONS: dict[str, Callable[[InputItem, str], list[StoredItem]]] = {
    "message": _message,
    "reasoning": _reasoning,
    "function_call": _function_call,
    "function_call_output": _call_output,
    "custom_tool_call": _custom_call,
    "custom_tool_call_output": _call_output,
    "local_shell_call": _shell_call,
    "local_shell_call_output": _shell_output,
    "tool_search_call": _search_call,
    "tool_search_output": _search_output,
    "additional_tools": _additional_tools,
    "agent_message": _agent_message,
    "compaction": _compaction,
    "compaction_summary": _compaction,
    "context_compaction": _compaction,
}
"""An item of any other type, such as a hosted tool's call, is left out."""


def _only_type_if_unknown(given: Any) -> Any:
    """An unknown type may use a known field's name for something else, so none is checked."""
    item_type = given.get("type") if isinstance(given, dict) else None
    if not isinstance(item_type, str) or item_type in (*_TRANSLATIONS, "item_reference", ""):
        return given
    return {"type": item_type}


def _text_as_user_message(given: Any) -> Any:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given


InputItems = Annotated[
    list[Annotated[InputItem, BeforeValidator(_only_type_if_unknown)]],
    Field(fail_fast=True),
    at_most(MAX_MESSAGES),
    BeforeValidator(_text_as_user_message, json_schema_input_type=str | list[InputItem]),
]
