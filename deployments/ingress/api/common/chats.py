"""What chat protocols share on the way in: tools, calls in the history, and thinking settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, Field
from pydantic_core import from_json

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, GenerationRequest, Tool, ToolChoice
from deployments.ingress.api.common.fields import Body, Schema
from deployments.ingress.http.errors import quote
from deployments.text import without_lone_surrogates
from deployments.validation import AnyCase, NotBoolean

MAX_TOOLS = 512


def _require_object_type(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type", "object") != "object":
        raise ValueError("should be a schema whose type is object")
    return schema


ReasoningEffort = Annotated[
    Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase
]
ThinkingBudget = Annotated[int, Field(ge=-1, lt=2**31), NotBoolean]
"""The most tokens of reasoning. As in vLLM, 0 allows none and -1 sets no limit."""
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
ToolParameters = Annotated[Schema, AfterValidator(_require_object_type)]


class ToolDefinition(Protocol):
    """A tool in the form of any protocol."""

    def to_tool(self) -> Tool:
        """The function that the model sees."""


class FunctionDefinition(Body):
    """A function that the model may call."""

    name: ToolName
    description: str = ""
    parameters: ToolParameters = {}
    strict: bool = False

    def to_tool(self) -> Tool:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return Tool(self.name, self.description, parameters, self.strict)


def chat_with_tools(chat: Chat, given: Sequence[ToolDefinition], choice: ToolChoice) -> Chat:
    """Adds tools to a chat. Refuses repeated names, and a choice that the tools cannot meet."""
    tools = tuple(definition.to_tool() for definition in given)
    names = [tool.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise invalid(f"Two tools have the name {quote(name)}.", "tools")
    unknown = set(choice.names or ()).difference(names)
    if unknown:
        message = f"tool_choice names {quote(min(unknown))}, which is not among the function tools."
        raise invalid(message, "tool_choice")
    chat = replace(chat, tools=tools, tool_choice=choice)
    if choice.mode == "required" and not chat.callable_tools:
        message = "tool_choice requires a call, but there is no function tool to call."
        raise invalid(message, "tool_choice")
    return chat


def force_call(name: str) -> ToolChoice:
    """The choice that makes the model call the named function exactly once."""
    return ToolChoice("required", frozenset([name]), parallel=False)


def template_call(call_id: str | None, name: str, arguments: Any) -> dict[str, Any]:
    """An earlier tool call as chat templates expect it, with its arguments as an object."""
    if isinstance(arguments, str):
        arguments = _parse_arguments(arguments)
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    if call_id:
        call["id"] = call_id
    return call


def _parse_arguments(text: str) -> Any:
    try:
        return from_json(without_lone_surrogates(text.strip()) or "{}")
    except ValueError:
        # The model itself may have written broken JSON, so the history keeps it as text.
        return text


def thinking_kwargs(effort: str | None, enabled: bool | None = None) -> dict[str, Any]:
    """The chat template's variables for thinking. Without `enabled`, the effort decides."""
    if enabled is None and effort:
        enabled = effort != "none"
    kwargs: dict[str, Any] = {}
    if enabled is not None:
        # Model families differ in what their templates call the switch.
        kwargs["enable_thinking"] = enabled
        kwargs["thinking"] = enabled
    if effort:
        kwargs["reasoning_effort"] = effort
    return kwargs


def with_thinking_budget(request: GenerationRequest, budget: int | None) -> GenerationRequest:
    """`budget` is a client's `ThinkingBudget`, if it sent one."""
    if budget in (None, -1):
        return request
    return replace(request, sampling=replace(request.sampling, thinking_budget=budget))
