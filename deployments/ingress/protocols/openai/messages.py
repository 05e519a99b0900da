"""OpenAI's chat messages, and the form that chat templates expect."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from deployments.config import AnyCase
from deployments.generation import Chat, invalid
from deployments.ingress.body import quote
from deployments.ingress.protocols.openai.fields import Body, at_most

MAX_MESSAGES = 10_000
MAX_PARTS = 1024


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None


class Function(Body):
    name: str
    arguments: Any = "{}"


class ToolCall(Body):
    id: str | None = None
    function: Function


Parts = Annotated[list[Part], Field(fail_fast=True), at_most(MAX_PARTS)]


class Message(Body):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool", "function"], AnyCase]
    content: Annotated[Parts, BeforeValidator(_as_parts, json_schema_input_type=str | list[Part])] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True), at_most(MAX_PARTS)] = []


Messages = Annotated[list[Message], Field(min_length=1, fail_fast=True), at_most(MAX_MESSAGES)]


class ChatOptions(Body):
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False

    def to_chat(self, messages: list[Message]) -> Chat:
        if self.continue_final_message and self.add_generation_prompt:
            message = "continue_final_message and add_generation_prompt cannot both be true."
            raise invalid(message, "continue_final_message")
        return Chat(
            [_for_template(message, f"messages[{index}]") for index, message in enumerate(messages)],
            add_generation_prompt=not self.continue_final_message and self.add_generation_prompt is not False,
            continue_final_message=self.continue_final_message,
        )


def _for_template(message: Message, path: str) -> dict[str, Any]:
    if message.content is None and message.role != "assistant":
        raise invalid(f"{path}.content is required.", f"{path}.content", "missing_required_parameter")
    texts = [_text_of(part, f"{path}.content[{index}]") for index, part in enumerate(message.content or [])]
    calls = [
        {"type": "function", "function": {"name": call.function.name, "arguments": _arguments(call.function)}}
        | ({"id": call.id} if call.id else {})
        for call in message.tool_calls
    ]
    optional = {"name": message.name, "tool_call_id": message.tool_call_id, "tool_calls": calls}
    return {
        "role": "tool" if message.role == "function" else message.role,
        "content": "\n".join(texts) or message.refusal or "",
    } | {key: value for key, value in optional.items() if value}


def _text_of(part: Part, path: str) -> str:
    if part.type not in ("text", "refusal"):
        raise invalid(f"{path} has the type {quote(part.type)}, but this model takes only text.", f"{path}.type")
    text = part.text if part.type == "text" else part.refusal
    if text is None:
        raise invalid(f"{path}.{part.type} is required.", f"{path}.{part.type}", "missing_required_parameter")
    return text


def _arguments(function: Function) -> Any:
    """Templates expect an object. Broken JSON, which a model may once have written, stays the text it is."""
    try:
        return from_json(function.arguments) if isinstance(function.arguments, str) else function.arguments
    except ValueError:
        return function.arguments
