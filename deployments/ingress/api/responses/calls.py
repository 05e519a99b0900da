"""The output item of one tool call, and the events about its text. They differ by type of tool."""

from typing import Any

from pydantic_core import from_json

from deployments.ingress.api.common.custom_tools import InputReader
from deployments.ingress.api.responses.tools import TOOL_SEARCH, Callee


class FunctionCall:
    """A call of a function. Its item and its events hold the arguments as the model wrote them."""

    item_type = "function_call"

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self._arguments = ""

    def add(self, arguments: str) -> list[dict[str, Any]]:
        """Takes the next piece of the arguments, and returns the events that it causes."""
        self._arguments += arguments
        return [{"type": "response.function_call_arguments.delta", "delta": arguments}]

    def closing_events(self) -> list[dict[str, Any]]:
        whole = {"arguments": self._arguments, "name": self._callee.name}
        return [{"type": "response.function_call_arguments.done"} | whole]

    def item_fields(self) -> dict[str, Any]:
        return _names_of(self._callee) | {"arguments": self._arguments}


class CustomCall:
    """A call of a custom tool. Its item and its events hold only the text of its one argument."""

    item_type = "custom_tool_call"

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self._input = InputReader()

    def add(self, arguments: str) -> list[dict[str, Any]]:
        text = self._input.add(arguments)
        return [{"type": "response.custom_tool_call_input.delta", "delta": text}] if text else []

    def closing_events(self) -> list[dict[str, Any]]:
        return [{"type": "response.custom_tool_call_input.done", "input": self._input.text}]

    def item_fields(self) -> dict[str, Any]:
        return _names_of(self._callee) | {"input": self._input.text}


class ToolSearchCall:
    """A search for more tools, which the client runs. No event streams its arguments."""

    item_type = "tool_search_call"

    def __init__(self) -> None:
        self._arguments = ""

    def add(self, arguments: str) -> list[dict[str, Any]]:
        self._arguments += arguments
        return []

    def closing_events(self) -> list[dict[str, Any]]:
        return []

    def item_fields(self) -> dict[str, Any]:
        try:
            arguments = from_json(self._arguments)
        except ValueError:  # The call is still being written, or was cut short.
            arguments = {}
        return {"execution": "client", "arguments": arguments}


Call = FunctionCall | CustomCall | ToolSearchCall


def start_call(callee: Callee) -> Call:
    if callee.type == "custom":
        return CustomCall(callee)
    if callee.type == TOOL_SEARCH:
        return ToolSearchCall()
    return FunctionCall(callee)


def _names_of(callee: Callee) -> dict[str, Any]:
    if callee.namespace is None:
        return {"name": callee.name}
    return {"name": callee.name, "namespace": callee.namespace}
