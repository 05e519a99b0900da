"""What chat protocols share on the way in: tools, calls in the history, and thinking settings."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import from_json

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, Tool, ToolChoice
from deployments.ingress.api.common.fields import Body, Schema
from deployments.ingress.http.errors import quote

MAX_TOOLS = 512

Effort = Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase]
AsType = BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given)
"""Takes a word in place of an object that has only a type."""


def _describes_object(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type", "object") != "object":
        raise ValueError("should be a schema whose type is object")
    return schema


ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
Parameters = Annotated[Schema, AfterValidator(_describes_object)]


class Function(Body):
    name: ToolName
    description: str = ""
    parameters: Parameters = {}
    strict: bool = False


def chat_with_tools(chat: Chat, functions: list[Function], choice: ToolChoice) -> Chat:
    names = [function.name for function in functions]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise invalid(f"Two tools have the name {quote(repeated[0])}.", "tools")
    if unknown := sorted((choice.names or set()) - set(names)):
        raise invalid(
            f"tool_choice names {quote(unknown[0])}, which is not among the function tools.",
            "tool_choice",
        )
    tools = (
        Tool(f.name, f.description, f.parameters or {"type": "object", "properties": {}}, f.strict)
        for f in functions
    )
    chat = replace(chat, tools=tuple(tools), tool_choice=choice)
    if choice.mode == "required" and not chat.callable_tools:
        raise invalid(
            "tool_choice requires a call, but there is no function tool to call.", "tool_choice"
        )
    return chat


def template_call(call_id: str | None, name: str, arguments: Any) -> dict[str, Any]:
    """Templates expect an object. Broken JSON, which a model may once have written, stays the text it is."""
    if isinstance(arguments, str):
        try:
            arguments = from_json(arguments.strip() or "{}")
        except ValueError:
            arguments = str(arguments)
    return {"type": "function", "function": {"name": name, "arguments": arguments}} | (
        {"id": call_id} if call_id else {}
    )


def thinking_kwargs(effort: str | None, thinks: bool | None = None) -> dict[str, Any]:
    """Under the names that templates use."""
    thinks = effort != "none" if thinks is None and effort else thinks
    switches = {} if thinks is None else {"enable_thinking": thinks, "thinking": thinks}
    return switches | ({"reasoning_effort": effort} if effort else {})


def unknown_part(path: str, kind: str) -> Exception:
    return invalid(
        f"{path} has the type {quote(kind)}, but only text and images are supported.",
        f"{path}.type",
    )
