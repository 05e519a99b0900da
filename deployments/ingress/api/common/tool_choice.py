"""`tool_choice`, in the form of OpenAI's chat and Assistants APIs."""

from typing import Annotated, Literal

from deployments.contracts.requests import ToolChoice
from deployments.ingress.api.common.chats import MAX_TOOLS, force_call
from deployments.ingress.api.common.fields import Body, at_most, required, string_as_object
from deployments.validation import AnyCase


class FunctionName(Body):
    """Names one of the request's functions."""

    name: str


class AllowedTool(Body):
    """One of the tools that the model may call."""

    function: FunctionName | None = None
    custom: FunctionName | None = None

    def name(self, path: str) -> str:
        named = self.function or self.custom
        if named is None:
            raise required(f"{path}.function")
        return named.name


class AllowedTools(Body):
    """Limits the model to some of the request's tools."""

    mode: Annotated[Literal["auto", "required"], AnyCase] = "auto"
    tools: Annotated[list[AllowedTool], at_most(MAX_TOOLS)]


class ChatToolChoice(Body):
    """Whether the model must call a tool, and which tools it may call."""

    type: Annotated[
        Literal["none", "auto", "required", "function", "custom", "allowed_tools"], AnyCase
    ]
    function: FunctionName | None = None
    custom: FunctionName | None = None
    allowed_tools: AllowedTools | None = None

    def to_choice(self, parallel: bool) -> ToolChoice:
        if self.type == "function":
            if self.function is None:
                raise required("tool_choice.function")
            return force_call(self.function.name)
        if self.type == "custom":
            if self.custom is None:
                raise required("tool_choice.custom")
            return force_call(self.custom.name)
        if self.type == "allowed_tools":
            if self.allowed_tools is None:
                raise required("tool_choice.allowed_tools")
            names = frozenset(
                tool.name(f"tool_choice.allowed_tools.tools[{index}]")
                for index, tool in enumerate(self.allowed_tools.tools)
            )
            return ToolChoice(self.allowed_tools.mode, names, parallel)
        return ToolChoice(self.type, parallel=parallel)


ToolChoiceField = Annotated[ChatToolChoice, string_as_object("type")]
