"""Works out which of a request's tools the model is offered at the end of the conversation."""

from collections.abc import Iterator
from typing import Any

from deployments.contracts.failures import invalid
from deployments.ingress.api.anthropic.content import ContentBlock
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    FunctionDefinition,
    ToolName,
    ToolParameters,
)
from deployments.ingress.api.common.content_parts import blocks_in
from deployments.ingress.api.common.fields import Body
from deployments.ingress.http.body import validate

_CHANGE_TYPES = ("tool_addition", "tool_removal")


class CustomTool(Body):
    """A tool that the client defines and runs."""

    name: ToolName
    description: str = ""
    input_schema: ToolParameters
    strict: bool = False
    defer_loading: bool = False

    def to_function(self) -> FunctionDefinition:
        return FunctionDefinition(
            name=self.name,
            description=self.description,
            parameters=self.input_schema,
            strict=self.strict,
        )


def offered_functions(
    definitions: list[dict[str, Any]], blocks: list[ContentBlock], forced_name: str | None
) -> list[FunctionDefinition]:
    """`blocks` are those of all the messages, in order.

    Anthropic's own tools, such as web search, have a type and no schema, and are left out.
    """
    tools = [
        validate(definition, CustomTool, within=("tools", index))
        for index, definition in enumerate(definitions)
        if _is_custom(definition)
    ]
    added, is_offered = _changed_tools(blocks)
    if forced_name:
        is_offered[forced_name] = True

    # This server runs no search for tools. A model that would need one gets them all at once.
    needs_hosted_search = any(
        str(definition.get("type")).startswith("tool_search_tool") for definition in definitions
    )
    loads_all = needs_hosted_search or all(tool.defer_loading for tool in tools)
    loaded = {name for block in blocks for name in _loaded_names(block)}

    def is_loaded(tool: CustomTool) -> bool:
        return loads_all or not tool.defer_loading or tool.name in loaded

    tools = [tool for tool in tools if tool.name not in added] + list(added.values())
    offered = [tool for tool in tools if is_offered.get(tool.name, is_loaded(tool))]
    if len(offered) > MAX_TOOLS:
        raise invalid(f"{len(offered)} tools are offered, but the limit is {MAX_TOOLS}.", "tools")
    return [tool.to_function() for tool in offered]


def _changed_tools(blocks: list[ContentBlock]) -> tuple[dict[str, CustomTool], dict[str, bool]]:
    """The tools that messages define, and whether each that they name was last added or removed."""
    added = {}
    is_offered = {}
    for change in _changes(blocks):
        tool = change["tool"]
        if _is_custom(tool.get("definition")):
            custom = validate(tool["definition"], CustomTool, within=("messages", "tool_addition"))
            added[custom.name] = custom
            is_offered[custom.name] = True
        elif tool.get("type") == "tool_reference":
            is_offered[str(tool.get("name"))] = change["type"] == "tool_addition"
    return added, is_offered


def _is_custom(definition: Any) -> bool:
    return isinstance(definition, dict) and definition.get("type") in (None, "custom")


def _changes(blocks: list[ContentBlock]) -> Iterator[dict[str, Any]]:
    """The blocks that add or remove a tool. A compaction holds those of what it summarizes."""
    for block in blocks:
        changes = [{"type": block.type, "tool": block.tool}, *blocks_in(block.tool_changes)]
        for change in changes:
            if change.get("type") in _CHANGE_TYPES and isinstance(change.get("tool"), dict):
                yield change


def _loaded_names(block: ContentBlock) -> list[str]:
    """The tools that a block calls, or that the client's own search has found."""
    if block.type == "tool_use":
        return [str(block.name)]
    found = [{"type": block.type, "tool_name": block.tool_name}, *blocks_in(block.content)]
    return [str(each.get("tool_name")) for each in found if each.get("type") == "tool_reference"]
