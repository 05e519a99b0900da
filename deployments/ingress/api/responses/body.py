"""The body of POST /v1/responses."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, ToolChoice
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    AsType,
    Effort,
    Function,
    chat_with_tools,
    thinking_kwargs,
)
from deployments.ingress.api.common.fields import (
    Body,
    Metadata,
    Penalty,
    SamplingFields,
    Seed,
    Stops,
    TokenCount,
    TopLogprobs,
    at_most,
    required,
    unsupported,
)
from deployments.ingress.api.openai.constraints import (
    DescribedSchema,
    FormatType,
    format_constraint,
)
from deployments.ingress.api.responses.items import Items, Stored, to_messages
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote


class ToolReference(Body):
    type: str
    name: str | None = None


class ChoiceOfTool(ToolReference):
    mode: Annotated[Literal["auto", "required"], AnyCase] = "auto"
    tools: Annotated[list[ToolReference], at_most(MAX_TOOLS)] = []

    def to_choice(self, parallel: bool) -> ToolChoice:
        match self.type.strip().lower():
            case "none" | "auto" | "required" as mode:
                return ToolChoice(mode, None, parallel)
            case "function" if self.name is None:
                raise required("tool_choice.name")
            case "function":
                return ToolChoice("required", frozenset([self.name or ""]), parallel=False)
            case "allowed_tools":
                names = frozenset(tool.name or "" for tool in self.tools if tool.type == "function")
                return ToolChoice(self.mode, names, parallel)
        raise unsupported(
            "tool_choice", f"{quote(self.type)} is not a function, and this server hosts no tools"
        )

    def echo(self) -> Any:
        kind = self.type.strip().lower()
        fields = {"function": {"name"}, "allowed_tools": {"mode", "tools"}}.get(kind)
        return (
            self.model_dump(include=fields, exclude_none=True) | {"type": kind} if fields else kind
        )


class Format(DescribedSchema):
    type: FormatType


class TextOptions(Body):
    format: Format = Format(type="text")


class Reasoning(Body):
    effort: Effort | None = None


class ResponseBody(SamplingFields):
    model: str | None = None
    input: Items = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True), at_most(MAX_TOOLS)] = []
    tool_choice: Annotated[ChoiceOfTool, AsType] = ChoiceOfTool(type="auto")
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    chat_template_kwargs: dict[str, Any] = {}
    max_output_tokens: TokenCount | None = None
    truncation: Annotated[Literal["auto", "disabled"], AnyCase] | None = None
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
    # OpenAI's fields that cannot be honoured.
    conversation: Any = None
    prompt: Any = None
    moderation: Any = None
    context_management: Any = None

    def refuse_unsupported(self) -> None:
        for name in ("conversation", "prompt", "moderation", "context_management"):
            if getattr(self, name):
                raise unsupported(name)

    def functions(self) -> list[Function]:
        """Hosted tools are left out, since coding agents send them whether they need them or not."""
        given = (
            (index, tool)
            for index, tool in enumerate(self.tools)
            if tool.get("type", "function") == "function"
        )
        return [validate(tool, Function, ("tools", index)) for index, tool in given]

    def to_chat(self, items: list[Stored]) -> Chat:
        if not (messages := to_messages(items)):
            raise required("input")
        instructions = (
            [{"role": "system", "content": self.instructions}] if self.instructions else []
        )
        kwargs = thinking_kwargs(self.reasoning.effort) | self.chat_template_kwargs
        choice = self.tool_choice.to_choice(self.parallel_tool_calls)
        return chat_with_tools(
            Chat(instructions + messages, template_kwargs=kwargs), self.functions(), choice
        )

    def to_request(self, items: list[Stored]) -> GenerationRequest:
        shared = {
            *SamplingFields.model_fields,
            "frequency_penalty",
            "presence_penalty",
            "seed",
            "ignore_eos",
        }
        form, with_logprobs = (
            self.text.format,
            self.top_logprobs or "message.output_text.logprobs" in self.include,
        )
        return GenerationRequest(
            prompts=[self.to_chat(items)],
            sampling=Sampling(
                self.max_output_tokens, stop=tuple(self.stop), **self.model_dump(include=shared)
            ),
            constraint=format_constraint(
                form.type, form.schema_, "text.format", "text.format.schema"
            ),
            logprobs=self.top_logprobs if with_logprobs else None,
            stream=self.stream or self.background,
            truncate=None if self.truncation is None else self.truncation == "auto",
            field_names={"prompt": "input", "max_tokens": "max_output_tokens"},
        )

    def echo(self) -> dict[str, Any]:
        """The settings that a response repeats."""
        plain = {
            "instructions",
            "previous_response_id",
            "parallel_tool_calls",
            "max_output_tokens",
            "reasoning",
        }
        plain |= {"store", "background", "metadata", "temperature", "top_p", "top_logprobs"}
        form = self.text.format
        described = (
            form.model_dump(by_alias=True, exclude_none=True) if form.type == "json_schema" else {}
        )
        return self.model_dump(include=plain) | {
            "tools": [
                {"type": "function"} | function.model_dump() for function in self.functions()
            ],
            "tool_choice": self.tool_choice.echo(),
            "text": {"format": described | {"type": form.type}},
            "truncation": self.truncation or "disabled",
        }
