"""OpenAI's chat messages, and the form that chat templates expect."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, ToolChoice
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    AsType,
    Effort,
    Function,
    chat_with_tools,
    template_call,
    thinking_kwargs,
    unknown_part,
)
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    MAX_PARTS,
    Body,
    as_parts,
    at_most,
    required,
)
from deployments.ingress.http.images import join_parts, mark


class ImageUrl(Body):
    url: str


class Part(Body):
    type: str
    image_url: (
        Annotated[
            ImageUrl,
            BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given),
        ]
        | None
    ) = None
    text: str | None = None
    refusal: str | None = None


class CalledFunction(Body):
    name: str
    arguments: Any = "{}"


class ToolCall(Body):
    id: str | None = None
    function: CalledFunction


Parts = Annotated[list[Part], Field(fail_fast=True), at_most(MAX_PARTS)]


class Message(Body):
    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool", "function"], AnyCase
    ]
    content: Annotated[Parts, as_parts("text", str | list[Part])] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True), at_most(MAX_PARTS)] = []


Messages = Annotated[list[Message], Field(min_length=1, fail_fast=True), at_most(MAX_MESSAGES)]


class FunctionTool(Body):
    type: Literal["function"] = "function"
    function: Function


class Named(Body):
    name: str


class NamedTool(Body):
    function: Named


class AllowedTools(Body):
    mode: Annotated[Literal["auto", "required"], AnyCase] = "auto"
    tools: Annotated[list[NamedTool], at_most(MAX_TOOLS)]


class ChoiceOfTool(Body):
    type: Annotated[Literal["none", "auto", "required", "function", "allowed_tools"], AnyCase]
    function: Named | None = None
    allowed_tools: AllowedTools | None = None

    def to_choice(self, parallel: bool) -> ToolChoice:
        if self.type == "function":
            if self.function is None:
                raise required("tool_choice.function")
            return ToolChoice("required", frozenset([self.function.name]), parallel=False)
        if self.type == "allowed_tools":
            if (allowed := self.allowed_tools) is None:
                raise required("tool_choice.allowed_tools")
            return ToolChoice(
                allowed.mode, frozenset(tool.function.name for tool in allowed.tools), parallel
            )
        return ToolChoice(self.type, None, parallel)


class ChatOptions(Body):
    tools: Annotated[list[FunctionTool], Field(fail_fast=True), at_most(MAX_TOOLS)] = []
    tool_choice: Annotated[ChoiceOfTool, AsType] = ChoiceOfTool(type="auto")
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    chat_template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False

    def to_chat(self, messages: list[Message]) -> Chat:
        if self.continue_final_message and self.add_generation_prompt:
            message = "continue_final_message and add_generation_prompt cannot both be true."
            raise invalid(message, "continue_final_message")
        chat = Chat(
            [
                _for_template(message, f"messages[{index}]")
                for index, message in enumerate(messages)
            ],
            add_generation_prompt=not self.continue_final_message
            and self.add_generation_prompt is not False,
            continue_final_message=self.continue_final_message,
            template_kwargs=thinking_kwargs(self.reasoning_effort) | self.chat_template_kwargs,
        )
        choice = self.tool_choice.to_choice(self.parallel_tool_calls)
        return chat_with_tools(chat, [tool.function for tool in self.tools], choice)


def _for_template(message: Message, path: str) -> dict[str, Any]:
    if message.content is None and message.role != "assistant":
        raise required(f"{path}.content")
    texts = [
        text_of(part, f"{path}.content[{index}]")
        for index, part in enumerate(message.content or [])
    ]
    calls = [
        template_call(call.id, call.function.name, call.function.arguments)
        for call in message.tool_calls
    ]
    optional = {"name": message.name, "tool_call_id": message.tool_call_id, "tool_calls": calls}
    optional["reasoning_content"] = message.reasoning_content
    return {
        "role": "tool" if message.role == "function" else message.role,
        "content": join_parts(texts) or message.refusal or "",
    } | {key: value for key, value in optional.items() if value}


def text_of(part: Part, path: str) -> str:
    if part.type == "image_url":
        if part.image_url is None:
            raise required(f"{path}.image_url")
        return mark(part.image_url.url, path)
    if part.type not in ("text", "refusal"):
        raise unknown_part(path, part.type)
    text = part.text if part.type == "text" else part.refusal
    if text is None:
        raise required(f"{path}.{part.type}")
    return text
