"""The bodies of POST /v1/messages and /v1/messages/count_tokens, and their translation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, Constraint, GenerationRequest, ToolChoice
from deployments.ingress.api.anthropic.content import ContentBlocks
from deployments.ingress.api.anthropic.messages import AnthropicMessage, template_messages
from deployments.ingress.api.anthropic.tools import offered_functions
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    ReasoningEffort,
    ThinkingBudget,
    chat_with_tools,
    force_call,
    thinking_kwargs,
    with_thinking_budget,
)
from deployments.ingress.api.common.constraints import (
    ConstraintFields,
    WithSchema,
    format_constraint,
)
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    Body,
    ReplyLimit,
    SamplingFields,
    Seed,
    Stops,
    at_most,
    required,
    unsupported,
)
from deployments.validation import AnyCase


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
    budget_tokens: ThinkingBudget | None = None


class OutputConfig(Body):
    """How hard the model thinks, and the JSON schema that its reply must fit."""

    effort: ReasoningEffort | None = None
    format: WithSchema | None = None


class Thread(Body):
    """Asks the server to keep a conversation, or to go on with one that it has kept."""

    type: str = "create"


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
    thread: Thread = Thread()

    def to_chat(self) -> Chat:
        if self.thread.type != "create":
            raise unsupported("thread", "this server keeps no threads, so send all the messages")
        messages = template_messages(self.system, self.messages)
        if not messages:
            raise invalid("messages has no content.", "messages")
        # A last message from the assistant is the start of the reply, which the model continues.
        last = messages[-1]
        continues_last = last["role"] == "assistant" and "tool_calls" not in last
        if continues_last and not last["content"] and len(messages) > 1:
            messages.pop()
            continues_last = False
        thinks = self.thinking.type != "disabled"
        template_kwargs = thinking_kwargs(self._effort(), enabled=thinks)
        chat = Chat(
            messages,
            add_generation_prompt=not continues_last,
            continue_final_message=continues_last,
            template_kwargs=template_kwargs | self.chat_template_kwargs,
        )
        blocks = [block for message in self.messages for block in message.blocks]
        functions = offered_functions(self.tools, blocks, self.tool_choice.name)
        return chat_with_tools(chat, functions, self.tool_choice.to_choice())

    def _effort(self) -> str | None:
        """The latest system message that sets an effort overrides the request's."""
        for message in reversed(self.messages):
            if message.output_config.effort:
                return message.output_config.effort
        return self.output_config.effort


class MessagesBody(CountTokensBody, SamplingFields, ConstraintFields):
    """A request for the next message of a conversation."""

    max_tokens: ReplyLimit
    stream: bool = False
    stop_sequences: Stops = []
    seed: Seed | None = None
    output_format: WithSchema | None = None
    compaction: Any = None

    def to_request(self) -> GenerationRequest:
        if self.compaction is not None:
            raise unsupported("compaction", "ask the model for a summary in a message")
        sampling = replace(
            self.common_sampling(),
            max_tokens=self.max_tokens,
            # Clients must send max_tokens, and they choose it with far larger models in mind.
            shorten_to_fit=True,
            stop=tuple(self.stop_sequences),
            seed=self.seed,
        )
        request = GenerationRequest(
            prompts=[self.to_chat()],
            sampling=sampling,
            constraint=self.constraint(self._output_format()),
            stream=self.stream,
            field_names={"prompt": "messages"},
        )
        return with_thinking_budget(request, self.thinking.budget_tokens)

    def _output_format(self) -> Constraint | None:
        """`output_format` is the earlier name of `output_config.format`."""
        formats = {
            "output_config.format": self.output_config.format,
            "output_format": self.output_format,
        }
        for param, given in formats.items():
            if given is not None:
                return format_constraint("json_schema", given.schema_, param, f"{param}.schema")
        return None
