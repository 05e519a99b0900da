"""The bodies of POST /v1/messages and /v1/messages/count_tokens, and their translation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase
from deployments.contracts.requests import Chat, Constraint, GenerationRequest, ToolChoice
from deployments.ingress.api.anthropic.content import (
    AnthropicMessage,
    ContentBlocks,
    text_of_blocks,
)
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    FunctionDefinition,
    ReasoningEffort,
    ToolName,
    ToolParameters,
    chat_with_tools,
    force_call,
    thinking_kwargs,
)
from deployments.ingress.api.common.constraints import WithSchema, format_constraint
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    Body,
    SamplingFields,
    Seed,
    Stops,
    TokenCount,
    at_most,
    required,
)
from deployments.ingress.http.body import validate

# Claude Code starts its system prompt with a block that begins like this and changes on every
# request. Left in the prompt, that block would defeat the prefix cache.
_BILLING_HEADER = "x-anthropic-billing-header:"


class CustomTool(Body):
    """A tool that the client defines and runs."""

    name: ToolName
    description: str = ""
    input_schema: ToolParameters
    strict: bool = False

    def to_function(self) -> FunctionDefinition:
        return FunctionDefinition(
            name=self.name,
            description=self.description,
            parameters=self.input_schema,
            strict=self.strict,
        )


class AnthropicToolChoice(Body):
    """Whether the model must call a tool, and which."""

    type: Annotated[Literal["auto", "any", "tool", "none"], AnyCase]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    def to_choice(self) -> ToolChoice:
        if self.type == "tool":
            if self.name is None:
                raise required("tool_choice.name")
            return force_call(self.name)
        parallel = not self.disable_parallel_tool_use
        if self.type == "any":
            return ToolChoice("required", parallel=parallel)
        return ToolChoice(self.type, parallel=parallel)


class ThinkingConfig(Body):
    """Whether the model thinks before it answers. Every type but `disabled` turns thinking on."""

    type: Annotated[Literal["enabled", "adaptive", "between_tools", "disabled"], AnyCase]


class OutputConfig(Body):
    """How hard the model thinks, and the JSON schema that its reply must fit."""

    effort: ReasoningEffort | None = None
    format: WithSchema | None = None

    def constraint(self) -> Constraint | None:
        if self.format is None:
            return None
        param = "output_config.format"
        return format_constraint("json_schema", self.format.schema_, param, f"{param}.schema")


class CountTokensBody(Body):
    """A conversation, with everything else that decides what its prompt holds."""

    model: str | None = None
    messages: Annotated[
        list[AnthropicMessage], Field(min_length=1, fail_fast=True), at_most(MAX_MESSAGES)
    ]
    system: ContentBlocks = []
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True), at_most(MAX_TOOLS)] = []
    tool_choice: AnthropicToolChoice = AnthropicToolChoice(type="auto")
    thinking: ThinkingConfig = ThinkingConfig(type="disabled")
    output_config: OutputConfig = OutputConfig()
    chat_template_kwargs: dict[str, Any] = {}

    def to_chat(self) -> Chat:
        messages = self._template_messages()
        # A last message from the assistant is the start of the reply, which the model continues.
        last = messages[-1]
        continues_last = last["role"] == "assistant" and "tool_calls" not in last
        if continues_last and not last["content"] and len(messages) > 1:
            messages.pop()
            continues_last = False
        thinks = self.thinking.type != "disabled"
        template_kwargs = thinking_kwargs(self.output_config.effort, enabled=thinks)
        chat = Chat(
            messages,
            add_generation_prompt=not continues_last,
            continue_final_message=continues_last,
            template_kwargs=template_kwargs | self.chat_template_kwargs,
        )
        return chat_with_tools(chat, self._functions(), self.tool_choice.to_choice())

    def _template_messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        system_blocks = [
            block for block in self.system if not (block.text or "").startswith(_BILLING_HEADER)
        ]
        system_text = text_of_blocks(system_blocks, ("system",))
        if system_text:
            messages.append({"role": "system", "content": system_text})
        for index, message in enumerate(self.messages):
            messages += message.for_template(("messages", index, "content"))
        return messages

    def _functions(self) -> list[FunctionDefinition]:
        """Leaves out Anthropic's own tools, such as web search, which have a type and no schema."""
        functions = []
        for index, tool in enumerate(self.tools):
            if tool.get("type") in (None, "custom"):
                custom = validate(tool, CustomTool, within=("tools", index))
                functions.append(custom.to_function())
        return functions


class MessagesBody(CountTokensBody, SamplingFields):
    """A request for the next message of a conversation."""

    max_tokens: TokenCount
    stream: bool = False
    stop_sequences: Stops = []
    seed: Seed | None = None

    def to_request(self) -> GenerationRequest:
        sampling = replace(
            self.common_sampling(),
            max_tokens=self.max_tokens,
            # Clients must send max_tokens, and they choose it with far larger models in mind.
            shorten_to_fit=True,
            stop=tuple(self.stop_sequences),
            seed=self.seed,
        )
        return GenerationRequest(
            prompts=[self.to_chat()],
            sampling=sampling,
            constraint=self.output_config.constraint(),
            stream=self.stream,
            field_names={"prompt": "messages"},
        )
