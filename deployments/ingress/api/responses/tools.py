"""A response's tools. Whatever its type, each reaches the model as a function with a flat name."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Tool
from deployments.ingress.api.common.chats import MAX_TOOLS, FunctionDefinition, ToolName
from deployments.ingress.api.common.custom_tools import CustomDefinition
from deployments.ingress.api.common.fields import Body, at_most
from deployments.ingress.http.body import validate

TOOL_SEARCH = "tool_search"
"""The type of the tool with which a model asks its client for more tools, and its name too."""
_DEFAULT_NAMESPACE = "functions"
# Searches return the same tools again and again, and reading each takes time.
_MAX_ADDED_TOOLS_READ = 4 * MAX_TOOLS

ToolList = Annotated[list[dict[str, Any]], Field(fail_fast=True), at_most(MAX_TOOLS)]
_Location = tuple[int | str, ...]


class Namespace(Body):
    """A named group of tools."""

    name: ToolName
    description: str = ""
    tools: ToolList


def flat_name(namespace: str | None, name: str) -> str:
    """The name by which the model knows a tool. Some families' call syntax allows no dot in it."""
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return name
    return f"{namespace}__{name}"


class OfferedTool(NamedTuple):
    """A function, a custom tool or the client's tool search."""

    type: str
    definition: FunctionDefinition | CustomDefinition
    namespace: Namespace | None = None
    opens_namespace: bool = False
    """Whether this is the first tool of its namespace, and so carries that one's description."""

    @property
    def name(self) -> str:
        return flat_name(self.namespace.name if self.namespace else None, self.definition.name)

    def to_tool(self) -> Tool:
        tool = replace(self.definition.to_tool(), name=self.name)
        if self.namespace and self.namespace.description and self.opens_namespace:
            about = f"About all {self.namespace.name} tools: {self.namespace.description}"
            return replace(tool, description=f"{tool.description}\n\n{about}".lstrip())
        return tool

    def for_reply(self) -> dict[str, Any]:
        definition = self.definition
        shown = {"type": self.type} | definition.model_dump()
        if isinstance(definition, CustomDefinition):
            return shown | {"format": definition.format.for_reply()}
        if self.type == TOOL_SEARCH:
            described = definition.model_dump(include={"description", "parameters"})
            return {"type": TOOL_SEARCH, "execution": "client"} | described
        return shown


def offered_tools(
    requested: list[dict[str, Any]], conversation: list[dict[str, Any]]
) -> list[OfferedTool]:
    """The request's own tools, and then the tools that items of the conversation have added."""
    tools: list[OfferedTool] = []
    for index, given in enumerate(requested):
        tools += _read(given, ("tools", index))
        if len(tools) > MAX_TOOLS:
            raise invalid(f"tools and their namespaces hold over {MAX_TOOLS} tools.", "tools")
    # A client cannot take an item back, so the newest definitions win, and the oldest give way.
    names = {tool.name for tool in tools}
    added: list[OfferedTool] = []
    for tool in islice(_added_newest_first(conversation), _MAX_ADDED_TOOLS_READ):
        if tool.name not in names and len(names) < MAX_TOOLS:
            names.add(tool.name)
            added.append(tool)
    return tools + added[::-1]


def _added_newest_first(conversation: list[dict[str, Any]]) -> Iterator[OfferedTool]:
    for item in reversed(conversation):
        for given in reversed(item.get("tools", [])):
            yield from reversed(_read(given, ()))


def usable_tools(given_tools: list[Any]) -> list[dict[str, Any]]:
    """An item's tools as they are stored. To refuse a malformed one would fail every later turn."""
    tools: list[OfferedTool] = []
    for given in given_tools[:MAX_TOOLS]:
        if isinstance(given, dict):
            with contextlib.suppress(RequestError):
                tools += _read(given, ())
    return tools_for_reply(tools[:MAX_TOOLS])


def _read(given: dict[str, Any], location: _Location) -> list[OfferedTool]:
    if given.get("type") != "namespace":
        return list(_read_one(given, location))
    namespace = validate(given, Namespace, within=location)
    members: list[OfferedTool] = []
    for index, member in enumerate(namespace.tools):
        for tool in _read_one(member, (*location, "tools", index)):
            if tool.type != TOOL_SEARCH:
                members.append(tool._replace(namespace=namespace, opens_namespace=not members))
    return members


def _read_one(given: dict[str, Any], location: _Location) -> Iterator[OfferedTool]:
    """Yields nothing for a hosted tool, which agents send whether or not they need it."""
    tool_type = given.get("type", "function")
    if tool_type == "function":
        yield OfferedTool(tool_type, validate(given, FunctionDefinition, within=location))
    elif tool_type == "custom":
        yield OfferedTool(tool_type, validate(given, CustomDefinition, within=location))
    elif tool_type == TOOL_SEARCH and given.get("execution") == "client":
        named = given | {"name": TOOL_SEARCH}
        yield OfferedTool(tool_type, validate(named, FunctionDefinition, within=location))


def tools_for_reply(tools: list[OfferedTool]) -> list[dict[str, Any]]:
    """The `tools` of a response object, in which namespaces hold their members again."""
    shown = []
    members_of: dict[str, list[dict[str, Any]]] = {}
    for tool in tools:
        if tool.namespace is None:
            shown.append(tool.for_reply())
            continue
        if tool.namespace.name not in members_of:
            members = members_of[tool.namespace.name] = []
            heading = tool.namespace.model_dump(include={"name", "description"})
            shown.append({"type": "namespace", **heading, "tools": members})
        members_of[tool.namespace.name].append(tool.for_reply())
    return shown


class Callee(NamedTuple):
    """A tool as its client knows it."""

    type: str
    name: str
    namespace: str | None = None


def callees_by_flat_name(shown: list[dict[str, Any]]) -> dict[str, Callee]:
    """Reads a response object's `tools`, which are all that an adopted job knows of them."""
    callees = []
    for tool in shown:
        if tool["type"] == "namespace":
            callees += [Callee(each["type"], each["name"], tool["name"]) for each in tool["tools"]]
        else:
            callees.append(Callee(tool["type"], tool.get("name", TOOL_SEARCH)))
    return {flat_name(callee.namespace, callee.name): callee for callee in callees}
