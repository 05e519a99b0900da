"""The bodies that create and change assistants, threads and messages."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_validator

from deployments.ingress.api.assistants.objects import THREAD, new_message, new_object, text_block
from deployments.ingress.api.common.chats import MAX_TOOLS, FunctionDefinition, ReasoningEffort
from deployments.ingress.api.common.constraints import ResponseFormat, WithoutConstraints
from deployments.ingress.api.common.content_parts import ContentPart
from deployments.ingress.api.common.fields import (
    MAX_PARTS,
    Body,
    Metadata,
    Probability,
    Temperature,
    at_most,
    text_as_parts,
)
from deployments.ingress.http.errors import quote
from deployments.validation import AnyCase


def _refuse_hosted_tool(given: Any) -> Any:
    tool_type = given.get("type") if isinstance(given, dict) else None
    if isinstance(tool_type, str) and tool_type != "function":
        raise ValueError(
            f"{quote(tool_type)} is a hosted tool, and this server hosts none; "
            "only functions are supported"
        )
    return given


def _refuse_files(given: Any) -> None:
    """An empty value is accepted, and so is an object whose values are all empty."""
    has_files = any(given.values()) if isinstance(given, dict) else bool(given)
    if has_files:
        raise ValueError("is for hosted tools, and this server hosts none")


def _auto_as_none(given: Any) -> Any:
    return None if given == "auto" else given


_NoFiles = Annotated[Any, BeforeValidator(_refuse_files)]


class AssistantTool(Body):
    """A tool that the model may call."""

    type: Literal["function"]
    function: FunctionDefinition


class WithMetadata(Body):
    """An object that carries the client's own labels."""

    metadata: Metadata = {}

    def sent_fields(self, only: set[str] | None = None) -> dict[str, Any]:
        """The fields that the client sent, in the form in which they are stored."""
        return self.model_dump(mode="json", include=only, exclude_unset=True, by_alias=True)


class AssistantSettings(WithMetadata, WithoutConstraints):
    """The settings that an assistant has and that a run may override."""

    model: str | None = None
    instructions: str | None = None
    tools: Annotated[
        list[Annotated[AssistantTool, BeforeValidator(_refuse_hosted_tool)]],
        Field(fail_fast=True),
        at_most(MAX_TOOLS),
    ] = []
    tool_resources: _NoFiles = None
    temperature: Temperature | None = None
    top_p: Probability | None = None
    response_format: Annotated[ResponseFormat | None, BeforeValidator(_auto_as_none)] = None
    reasoning_effort: ReasoningEffort | None = None

    @field_serializer("response_format")
    def _serialize_format(self, response_format: ResponseFormat | None) -> Any:
        return response_format.for_reply() if response_format else "auto"

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        """Refuses a format without its schema when it is saved, and not only at the first run."""
        if self.response_format:
            self.response_format.constraint()
        return self


class AssistantBody(AssistantSettings):
    """An assistant to create, or the fields of one to change."""

    name: Annotated[str, Field(max_length=256)] | None = None
    description: Annotated[str, Field(max_length=512)] | None = None


class NewMessage(WithMetadata):
    """A message to add to a thread."""

    role: Annotated[Literal["user", "assistant"], AnyCase]
    content: Annotated[
        list[ContentPart],
        Field(min_length=1, fail_fast=True),
        at_most(MAX_PARTS),
        text_as_parts("text"),
    ]
    attachments: _NoFiles = None

    def to_object(self, thread_id: str) -> dict[str, Any]:
        # A thread has no place for reasoning, so an earlier reply is stored without it.
        content = [
            _content_block(part, f"content[{index}]")
            for index, part in enumerate(self.content)
            if not (self.role == "assistant" and part.is_reasoning)
        ]
        return new_message(thread_id, self.role, content, metadata=self.metadata)


def _content_block(part: ContentPart, path: str) -> dict[str, Any]:
    if part.type == "image_url" and part.image_url is not None:
        return {"type": "image_url", "image_url": part.image_url.model_dump()}
    return text_block(part.to_text(path))


NewMessages = Annotated[list[NewMessage], Field(fail_fast=True), at_most(MAX_PARTS)]


class NewThread(WithMetadata):
    """A thread to create, with its first messages."""

    messages: NewMessages = []
    tool_resources: _NoFiles = None

    def to_objects(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The thread and its messages."""
        thread = new_object(THREAD, metadata=self.metadata, tool_resources={})
        return thread, [message.to_object(thread["id"]) for message in self.messages]
