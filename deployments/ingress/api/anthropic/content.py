"""Translates Anthropic's messages and their content blocks for chat templates."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase, field_path
from deployments.contracts.failures import invalid
from deployments.ingress.api.common.chats import template_call
from deployments.ingress.api.common.content_parts import unknown_part
from deployments.ingress.api.common.fields import MAX_PARTS, Body, at_most, required, text_as_parts
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import join_parts, mark

_Location = tuple[int | str, ...]
"""Where a value lies in the request's body, for error messages."""

_ASSISTANT_ONLY_TYPES = ("tool_use", "thinking")
# Blocks of these types mean something only to Anthropic's own servers, so prompts omit them.
_IGNORED_TYPES = ("redacted_thinking", "server_tool_use", "tool_reference")


class ContentBlock(Body):
    """A text, image, document, thinking, tool_use or tool_result block."""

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


ContentBlocks = Annotated[
    list[ContentBlock], Field(fail_fast=True), at_most(MAX_PARTS), text_as_parts("text")
]


class ToolResultContent(Body):
    """Checks a tool_result block's content. Other block types use that field in other ways."""

    content: ContentBlocks


class AnthropicMessage(Body):
    """One message of a conversation."""

    role: Annotated[Literal["user", "assistant", "system"], AnyCase]
    content: ContentBlocks

    def for_template(self, location: _Location) -> list[dict[str, Any]]:
        """A message for each tool result, and then one for the rest of the content."""
        tool_results = []
        calls = []
        for index, block in enumerate(self.content):
            block_location = (*location, index)
            self._check_role_may_send(block, block_location)
            if block.type == "tool_use":
                calls.append(_tool_call(block, block_location))
            elif block.type == "tool_result":
                tool_results.append(_tool_message(block, block_location))
        text = text_of_blocks(self.content, location, skipped_types=_ASSISTANT_ONLY_TYPES)
        if tool_results and not text:
            return tool_results
        message: dict[str, Any] = {"role": self.role, "content": text}
        if calls:
            message["tool_calls"] = calls
        thoughts = [block.thinking for block in self.content if block.thinking]
        if thoughts:
            message["reasoning_content"] = "\n".join(thoughts)
        return [*tool_results, message]

    def _check_role_may_send(self, block: ContentBlock, location: _Location) -> None:
        if self.role == "assistant":
            is_allowed = block.type != "tool_result"
        else:
            is_allowed = block.type not in _ASSISTANT_ONLY_TYPES
        if not is_allowed:
            path = field_path(location)
            problem = f"{path} is a {quote(block.type)} block, which this role cannot send."
            raise invalid(problem, f"{path}.type")


def _tool_call(block: ContentBlock, location: _Location) -> dict[str, Any]:
    if block.name is None:
        raise required(f"{field_path(location)}.name")
    return template_call(block.id, block.name, block.input)


def _tool_message(block: ContentBlock, location: _Location) -> dict[str, Any]:
    if block.tool_use_id is None:
        raise required(f"{field_path(location)}.tool_use_id")
    result = validate({"content": block.content}, ToolResultContent, within=location)
    text = text_of_blocks(result.content, (*location, "content"))
    if block.is_error:
        text = f"Error: {text}"
    return {"role": "tool", "tool_call_id": block.tool_use_id, "content": text}


def text_of_blocks(
    blocks: list[ContentBlock], location: _Location, skipped_types: tuple[str, ...] = ()
) -> str:
    """Joins the blocks' texts and image markers. A block that cannot be shown is an error."""
    texts = []
    for index, block in enumerate(blocks):
        # The suffix also matches the results of hosted tools, such as web_search_tool_result.
        is_tool_result = block.type.endswith("tool_result")
        if is_tool_result or block.type in skipped_types or block.type in _IGNORED_TYPES:
            continue
        texts.append(_text_of_block(block, field_path((*location, index))))
    return join_parts(texts)


def _text_of_block(block: ContentBlock, path: str) -> str:
    source = block.source if isinstance(block.source, dict) else {}
    if block.type == "text":
        if block.text is None:
            raise required(f"{path}.text")
        return block.text
    if block.type == "image":
        return mark(_image_url(source, path), path)
    if block.type == "document" and source.get("type") == "text":
        document = source.get("data")
        if isinstance(document, str):
            return document
    raise unknown_part(path, block.type)


def _image_url(source: dict[str, Any], path: str) -> str:
    is_url = source.get("type") == "url"
    given = source.get("url" if is_url else "data")
    if not isinstance(given, str):
        raise invalid(f"{path}.source must have base64 data or a url.", f"{path}.source")
    return given if is_url else f"data:;base64,{given}"
