"""The body of POST /v1/responses, and its translation."""

from dataclasses import replace
from typing import Annotated, Any

from deployments.contracts.requests import Chat, Constraint, GenerationRequest
from deployments.ingress.api.common.chats import (
    ReasoningEffort,
    ThinkingBudget,
    chat_with_tools,
    thinking_kwargs,
    with_thinking_budget,
)
from deployments.ingress.api.common.constraints import (
    ConstraintFields,
    FormatType,
    NamedSchema,
    format_constraint,
)
from deployments.ingress.api.common.fields import (
    Body,
    Metadata,
    Penalty,
    ReplyLimit,
    SamplingFields,
    Seed,
    Stops,
    TokenCount,
    TopLogprobs,
    TruncationMode,
    at_most,
    required,
    string_as_object,
    unsupported,
    wants_truncation,
)
from deployments.ingress.api.responses.items import InputItems, StoredItem
from deployments.ingress.api.responses.messages import to_messages
from deployments.ingress.api.responses.tool_choice import ResponseToolChoice
from deployments.ingress.api.responses.tools import ToolList, offered_tools, tools_for_reply

_REPEATED_AS_GIVEN = {
    "instructions",
    "previous_response_id",
    "parallel_tool_calls",
    "max_output_tokens",
    "max_tool_calls",
    "store",
    "background",
    "metadata",
    "temperature",
    "top_p",
    "top_logprobs",
    "frequency_penalty",
    "presence_penalty",
    "safety_identifier",
    "prompt_cache_key",
}


class TextFormat(NamedSchema):
    """The form of the reply: free text, any JSON object, or JSON that fits a schema."""

    type: FormatType

    def constraint(self) -> Constraint | None:
        return format_constraint(self.type, self.schema_, "text.format", "text.format.schema")

    def for_reply(self) -> dict[str, Any]:
        if self.type == "json_schema":
            defaults = {"description": "", "strict": False}
            return defaults | self.model_dump(by_alias=True, exclude_none=True)
        return {"type": self.type}


class TextOptions(Body):
    """Settings for the reply's text."""

    format: TextFormat = TextFormat(type="text")


class ReasoningOptions(Body):
    """Settings for a model that thinks before it answers."""

    effort: ReasoningEffort | None = None


class ResponseBody(SamplingFields, ConstraintFields):
    """A request for a response, which may continue a stored response."""

    model: str | None = None
    input: InputItems = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: ToolList = []
    tool_choice: Annotated[ResponseToolChoice, string_as_object("type")] = ResponseToolChoice(
        type="auto"
    )
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    thinking_token_budget: ThinkingBudget | None = None
    chat_template_kwargs: dict[str, Any] = {}
    max_output_tokens: ReplyLimit = None
    truncation: TruncationMode | None = None
    stream: bool = False
    store: bool = True
    background: bool = False
    metadata: Metadata = {}
    include: Annotated[list[str], at_most(64)] = []
    top_logprobs: TopLogprobs = 0
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    seed: Seed | None = None
    stop: Stops = []
    ignore_eos: bool = False
    # The fields below are only repeated. `max_tool_calls` counts hosted tools, which never run.
    max_tool_calls: TokenCount | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    # This server lacks the features below. Each field is accepted only if it is empty.
    conversation: Any = None
    prompt: Any = None
    moderation: Any = None
    context_management: Any = None

    def refuse_unsupported(self) -> None:
        for name in ("conversation", "prompt", "moderation", "context_management"):
            if getattr(self, name):
                raise unsupported(name)

    def to_chat(self, conversation: list[StoredItem]) -> Chat:
        """`conversation` is this body's input together with the earlier items that it continues."""
        messages = to_messages(conversation)
        if not messages:
            raise required("input")
        if self.instructions:
            messages.insert(0, {"role": "system", "content": self.instructions})
        template_kwargs = thinking_kwargs(self.reasoning.effort) | self.chat_template_kwargs
        chat = Chat(messages, template_kwargs=template_kwargs)
        tools = offered_tools(self.tools, conversation)
        choice = self.tool_choice.to_choice(tools, self.parallel_tool_calls)
        return chat_with_tools(chat, tools, choice)

    def to_request(self, conversation: list[StoredItem]) -> GenerationRequest:
        sampling = replace(
            self.common_sampling(),
            max_tokens=self.max_output_tokens,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            seed=self.seed,
            stop=tuple(self.stop),
            ignore_eos=self.ignore_eos,
        )
        wants_logprobs = self.top_logprobs > 0 or "message.output_text.logprobs" in self.include
        request = GenerationRequest(
            prompts=[self.to_chat(conversation)],
            sampling=sampling,
            constraint=self.constraint(self.text.format.constraint()),
            logprobs=self.top_logprobs if wants_logprobs else None,
            stream=self.stream or self.background,
            truncate=wants_truncation(self.truncation),
            field_names={"prompt": "input", "max_tokens": "max_output_tokens"},
        )
        return with_thinking_budget(request, self.thinking_token_budget)

    def settings_for_reply(self, conversation: list[StoredItem]) -> dict[str, Any]:
        """The fields of this request that a response object repeats."""
        return self.model_dump(include=_REPEATED_AS_GIVEN) | {
            "tools": tools_for_reply(offered_tools(self.tools, conversation)),
            "tool_choice": self.tool_choice.for_reply(),
            "text": {"format": self.text.format.for_reply()},
            "reasoning": {"effort": self.reasoning.effort, "summary": None},
            "truncation": self.truncation or "disabled",
            "service_tier": "default",
        }
