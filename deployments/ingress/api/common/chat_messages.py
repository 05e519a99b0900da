"""Translates OpenAI's chat messages for chat templates. Chat completions and /tokenize use them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    FunctionDefinition,
    ReasoningEffort,
    chat_with_tools,
    template_call,
    thinking_kwargs,
)
from deployments.ingress.api.common.content_parts import ContentPart, reasoning_text
from deployments.ingress.api.common.custom_tools import CustomDefinition, custom_template_call
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    MAX_PARTS,
    Body,
    at_most,
    required,
    text_as_parts,
)
from deployments.ingress.api.common.tool_choice import ChatToolChoice, ToolChoiceField
from deployments.ingress.http.images import join_parts
from deployments.validation import AnyCase

_Role = Annotated[Literal["system", "developer", "user", "assistant", "tool", "function"], AnyCase]
_Content = Annotated[
    list[ContentPart],
    Field(fail_fast=True),
    at_most(MAX_PARTS),
    text_as_parts("text", documented_as=str | list[ContentPart]),
]


class CalledFunction(Body):
    """The function that an earlier reply called, and its arguments."""

    name: str
    arguments: Any = "{}"


class CalledCustomTool(Body):
    """The custom tool that an earlier reply called, and its input."""

    name: str
    input: str = ""


class ChatToolCall(Body):
    """A tool call in an earlier reply."""

    id: str | None = None
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None

    def for_template(self, path: str) -> dict[str, Any]:
        if self.custom:
            return custom_template_call(self.id, self.custom.name, self.custom.input)
        if self.function is None:
            raise required(f"{path}.function")
        return template_call(self.id, self.function.name, self.function.arguments)


class ChatMessage(Body):
    """One message of a conversation."""

    role: _Role
    content: _Content | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    # vLLM, OpenRouter, Ollama and LiteLLM have these names for the same thing.
    reasoning: Any = None
    reasoning_details: Any = None
    thinking: Any = None
    thinking_blocks: Any = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[ChatToolCall], Field(fail_fast=True), at_most(MAX_PARTS)] = []

    def for_template(self, path: str) -> dict[str, Any]:
        """The message as chat templates expect it. Errors name the message by `path`."""
        if self.content is None and self.role != "assistant":
            raise required(f"{path}.content")
        message: dict[str, Any] = {
            "role": "tool" if self.role == "function" else self.role,
            "content": self._text(path) or self.refusal or "",
        }
        if self.name:
            message["name"] = self.name
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        if self.tool_calls:
            message["tool_calls"] = [
                call.for_template(f"{path}.tool_calls[{index}]")
                for index, call in enumerate(self.tool_calls)
            ]
        reasoning = self._reasoning()
        if reasoning:
            message["reasoning_content"] = reasoning
        return message

    def _text(self, path: str) -> str:
        texts = []
        for index, part in enumerate(self.content or []):
            part_path = f"{path}.content[{index}]"
            if self.role in ("tool", "function"):
                texts.append(part.to_result_text(part_path))
            elif not (self.role == "assistant" and part.is_reasoning):
                texts.append(part.to_text(part_path))
        return join_parts(texts)

    def _reasoning(self) -> str:
        """A client may send the same reasoning under several names, so only the first counts."""
        if self.reasoning_content or self.role != "assistant":
            return self.reasoning_content or ""
        in_parts = [part.to_reasoning() for part in self.content or [] if part.is_reasoning]
        forms = (self.reasoning, self.reasoning_details, self.thinking, self.thinking_blocks)
        in_fields = filter(None, map(reasoning_text, forms))
        return next(in_fields, "\n".join(filter(None, in_parts)))


ChatMessages = Annotated[
    list[ChatMessage], Field(min_length=1, fail_fast=True), at_most(MAX_MESSAGES)
]


class ChatTool(Body):
    """A tool that the model may call."""

    type: Literal["function", "custom"] = "function"
    function: FunctionDefinition | None = None
    custom: CustomDefinition | None = None

    def definition(self, path: str) -> FunctionDefinition | CustomDefinition:
        definition = self.custom if self.type == "custom" else self.function
        if definition is None:
            raise required(f"{path}.{self.type}")
        return definition


class ChatOptions(Body):
    """The fields, other than the messages, that decide what a chat's prompt holds."""

    tools: Annotated[list[ChatTool], Field(fail_fast=True), at_most(MAX_TOOLS)] = []
    tool_choice: ToolChoiceField = ChatToolChoice(type="auto")
    parallel_tool_calls: bool = True
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False

    @property
    def custom_tool_names(self) -> set[str]:
        return {tool.custom.name for tool in self.tools if tool.type == "custom" and tool.custom}

    def to_chat(self, messages: list[ChatMessage]) -> Chat:
        if self.continue_final_message and self.add_generation_prompt:
            problem = "continue_final_message and add_generation_prompt cannot both be true."
            raise invalid(problem, "continue_final_message")
        starts_new_turn = self.add_generation_prompt
        if starts_new_turn is None:
            starts_new_turn = not self.continue_final_message
        chat = Chat(
            [message.for_template(f"messages[{index}]") for index, message in enumerate(messages)],
            add_generation_prompt=starts_new_turn,
            continue_final_message=self.continue_final_message,
            template_kwargs=thinking_kwargs(self.reasoning_effort) | self.chat_template_kwargs,
        )
        tools = [tool.definition(f"tools[{index}]") for index, tool in enumerate(self.tools)]
        choice = self.tool_choice.to_choice(self.parallel_tool_calls)
        return chat_with_tools(chat, tools, choice)
