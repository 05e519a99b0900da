"""The body of POST /v1/messages, and its translation."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase, field_path
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, ToolChoice
from deployments.ingress.api.common.chats import (
    MAX_TOOLS,
    Effort,
    Function,
    Parameters,
    ToolName,
    chat_with_tools,
    template_call,
    thinking_kwargs,
    unknown_part,
)
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    MAX_PARTS,
    Body,
    SamplingFields,
    Seed,
    Stops,
    TokenCount,
    as_parts,
    at_most,
    required,
)
from deployments.ingress.api.openai.constraints import NamedSchema, format_constraint
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import join_parts, mark

# Claude Code starts its system prompt with a line that changes on every request, which would defeat the prefix cache.
_BILLING_LINE = "x-anthropic-billing-header:"
_UNSHOWN = ("redacted_thinking", "server_tool_use", "tool_reference")


class Block(Body):
    type: str
    text: str | None = None
    thinking: str = ""
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] = {}
    tool_use_id: str | None = None
    content: Any = ""
    is_error: bool = False
    source: Any = None


Content = Annotated[list[Block], Field(fail_fast=True), at_most(MAX_PARTS), as_parts("text")]


class Result(Body):
    content: Content


class Message(Body):
    role: Annotated[Literal["user", "assistant", "system"], AnyCase]
    content: Content


class CustomTool(Body):
    name: ToolName
    description: str = ""
    input_schema: Parameters
    strict: bool = False


class ChoiceOfTool(Body):
    type: Annotated[Literal["auto", "any", "tool", "none"], AnyCase]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    def to_choice(self) -> ToolChoice:
        if self.type != "tool":
            return ToolChoice(
                "required" if self.type == "any" else self.type,
                None,
                not self.disable_parallel_tool_use,
            )
        if self.name is None:
            raise required("tool_choice.name")
        return ToolChoice("required", frozenset([self.name]), parallel=False)


class ThinkingConfig(Body):
    type: Annotated[Literal["enabled", "adaptive", "between_tools", "disabled"], AnyCase]


class OutputConfig(Body):
    effort: Effort | None = None
    format: NamedSchema | None = None


class CountBody(Body):
    model: str | None = None
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True), at_most(MAX_MESSAGES)]
    system: Content = []
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True), at_most(MAX_TOOLS)] = []
    tool_choice: ChoiceOfTool = ChoiceOfTool(type="auto")
    thinking: ThinkingConfig = ThinkingConfig(type="disabled")
    output_config: OutputConfig = OutputConfig()
    chat_template_kwargs: dict[str, Any] = {}

    def to_chat(self) -> Chat:
        kept = [block for block in self.system if not (block.text or "").startswith(_BILLING_LINE)]
        messages = (
            [{"role": "system", "content": text}] if (text := _text(kept, ("system",))) else []
        )
        for index, message in enumerate(self.messages):
            messages += _for_template(message, ("messages", index, "content"))
        prefilled = self.messages[-1].role == "assistant" and "tool_calls" not in messages[-1]
        if prefilled and not messages[-1]["content"] and len(messages) > 1:
            messages, prefilled = messages[:-1], False
        kwargs = (
            thinking_kwargs(self.output_config.effort, self.thinking.type != "disabled")
            | self.chat_template_kwargs
        )
        chat = Chat(messages, not prefilled, prefilled, template_kwargs=kwargs)
        # Anthropic's own tools have a type and no schema. They are left out, like OpenAI's hosted ones.
        custom = [
            validate(t, CustomTool, ("tools", i))
            for i, t in enumerate(self.tools)
            if t.get("type") in (None, "custom")
        ]
        functions = [Function(parameters=tool.input_schema, **tool.model_dump()) for tool in custom]
        return chat_with_tools(chat, functions, self.tool_choice.to_choice())


class MessagesBody(CountBody, SamplingFields):
    max_tokens: TokenCount
    stream: bool = False
    stop_sequences: Stops = []
    seed: Seed | None = None

    def to_request(self) -> GenerationRequest:
        form, path = self.output_config.format, "output_config.format"
        shared = self.model_dump(include={*SamplingFields.model_fields, "seed"})
        return GenerationRequest(
            prompts=[self.to_chat()],
            # Clients must send max_tokens, and choose it for far larger models.
            sampling=Sampling(
                self.max_tokens, shorten_to_fit=True, stop=tuple(self.stop_sequences), **shared
            ),
            constraint=format_constraint("json_schema", form.schema_, path, f"{path}.schema")
            if form
            else None,
            stream=self.stream,
            field_names={"prompt": "messages"},
        )


def _for_template(message: Message, at: tuple[int | str, ...]) -> list[dict[str, Any]]:
    """Tool results become messages of their own, before the rest."""
    results, calls = [], []
    for index, block in enumerate(message.content):
        path = field_path((*at, index))
        if block.type in ("tool_use", "thinking", "tool_result") and (
            message.role == "assistant"
        ) == (block.type == "tool_result"):
            raise invalid(
                f"{path} is a {quote(block.type)} block, which this role cannot send.",
                f"{path}.type",
            )
        if block.type == "tool_use":
            if block.name is None:
                raise required(f"{path}.name")
            calls.append(template_call(block.id, block.name, block.input))
        elif block.type == "tool_result":
            if block.tool_use_id is None:
                raise required(f"{path}.tool_use_id")
            text = _text(
                validate({"content": block.content}, Result, (*at, index)).content,
                (*at, index, "content"),
            )
            results.append(
                {
                    "role": "tool",
                    "tool_call_id": block.tool_use_id,
                    "content": "Error: " * block.is_error + text,
                }
            )
    text = _text(message.content, at, skipped=("tool_use", "thinking"))
    extras = {
        "tool_calls": calls,
        "reasoning_content": "\n".join(b.thinking for b in message.content if b.thinking),
    }
    rest = {"role": message.role, "content": text} | {
        name: value for name, value in extras.items() if value
    }
    return [*results, rest] if text or not results else results


def _text(blocks: list[Block], at: tuple[int | str, ...], skipped: tuple[str, ...] = ()) -> str:
    texts = []
    for index, block in enumerate(blocks):
        path, source = (
            field_path((*at, index)),
            block.source if isinstance(block.source, dict) else {},
        )
        if (
            block.type == "document"
            and source.get("type") == "text"
            and isinstance(source.get("data"), str)
        ):
            texts.append(source["data"])
        elif block.type == "image":
            given = source.get("url") if source.get("type") == "url" else source.get("data")
            if not isinstance(given, str):
                raise invalid(f"{path}.source must have base64 data or a url.", f"{path}.source")
            texts.append(
                mark(given if source.get("type") == "url" else f"data:;base64,{given}", path)
            )
        elif block.type == "text":
            if block.text is None:
                raise required(f"{path}.text")
            texts.append(block.text)
        elif block.type not in skipped + _UNSHOWN and not block.type.endswith("tool_result"):
            raise unknown_part(path, block.type)
    return join_parts(texts)
