"""`tool_choice`, in the form of the Responses API."""

from typing import Annotated, Any, Literal

from deployments.contracts.requests import ToolChoice
from deployments.ingress.api.common.chats import MAX_TOOLS, force_call
from deployments.ingress.api.common.fields import Body, at_most, required, unsupported
from deployments.ingress.api.responses.tools import TOOL_SEARCH, OfferedTool, flat_name
from deployments.ingress.http.errors import quote
from deployments.validation import AnyCase


class ToolReference(Body):
    """Names one of the request's tools, or a namespace of them."""

    type: str
    name: str | None = None
    namespace: str | None = None

    @property
    def normalized_type(self) -> str:
        return self.type.strip().lower()

    def flat_names(self, tools: list[OfferedTool]) -> list[str]:
        """The model's names for the tools that are meant. A hosted tool has none."""
        match self.normalized_type:
            case "function" | "custom":
                return [self._flat_name(tools)]
            case "namespace":
                return [t.name for t in tools if t.namespace and t.namespace.name == self.name]
            case "tool_search":
                return [tool.name for tool in tools if tool.type == TOOL_SEARCH]
        return []

    def _flat_name(self, tools: list[OfferedTool]) -> str:
        """The namespace may be left out if only one tool has the name."""
        namesakes = [tool.name for tool in tools if tool.definition.name == self.name]
        if self.namespace is None and len(namesakes) == 1:
            return namesakes[0]
        return flat_name(self.namespace, self.name or "")


class ResponseToolChoice(ToolReference):
    """Whether the model must call a tool, and which tools it may call."""

    mode: Annotated[Literal["auto", "required"], AnyCase] = "auto"
    tools: Annotated[list[ToolReference], at_most(MAX_TOOLS)] = []

    def to_choice(self, tools: list[OfferedTool], parallel: bool) -> ToolChoice:
        match self.normalized_type:
            case "none" | "auto" | "required" as mode:
                return ToolChoice(mode, parallel=parallel)
            case "function" | "custom":
                if self.name is None:
                    raise required("tool_choice.name")
                return force_call(self._flat_name(tools))
            case "allowed_tools":
                names = [name for allowed in self.tools for name in allowed.flat_names(tools)]
                return ToolChoice(self.mode, frozenset(names), parallel)
        reason = f"{quote(self.type)} is not a function, and this server hosts no tools"
        raise unsupported("tool_choice", reason)

    def for_reply(self) -> str | dict[str, Any]:
        """The choice in OpenAI's own shape, with only the fields that its type has."""
        if self.normalized_type in ("function", "custom"):
            named = self.model_dump(include={"name", "namespace"}, exclude_none=True)
            return named | {"type": self.normalized_type}
        if self.normalized_type == "allowed_tools":
            tools = [tool.model_dump(exclude_none=True) for tool in self.tools]
            return {"mode": self.mode, "tools": tools, "type": "allowed_tools"}
        return self.normalized_type
