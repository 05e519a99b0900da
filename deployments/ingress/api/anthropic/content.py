"""Anthropic's content blocks, and the text that a model reads for each."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, model_validator

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.notes import left_out
from deployments.ingress.api.common.content_parts import blocks_in, part_note, unknown_part
from deployments.ingress.api.common.fields import MAX_PARTS, Body, at_most, required, text_as_parts
from deployments.ingress.http.images import join_parts, mark

_CHECKED_TYPES = ("text", "thinking", "tool_use", "tool_result")
_FIELD_SHAPES = {
    "text": str,
    "thinking": str,
    "id": str,
    "name": str,
    "input": dict,
    "tool_use_id": str,
    "is_error": bool,
}
_MEDIA_TYPES = ("audio", "video", "file", "image_url", "input_audio", "input_image", "input_file")
# Of a block with no rule of its own, such as a web search's result, a model reads these fields.
# The others are ids, or are encrypted for Anthropic's own servers.
_LABELLED_FIELDS = (
    "title",
    "url",
    "stdout",
    "stderr",
    "return_code",
    "error_code",
    "error_message",
)
_NESTED_FIELDS = ("text", "content", "tabs", "tool_references")


class ContentBlock(Body):
    """A block of any type, such as text, image, document, thinking, tool_use or tool_result."""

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
    title: Any = None
    context: Any = None
    tool: Any = None
    tool_name: Any = None
    tool_changes: Any = None

    @model_validator(mode="before")
    @classmethod
    def _drop_fields_of_other_shapes(cls, given: Any) -> Any:
        """A type that Anthropic adds later may use these names for other things."""
        if not isinstance(given, dict) or given.get("type") in _CHECKED_TYPES:
            return given
        return {
            name: value
            for name, value in given.items()
            if isinstance(value, _FIELD_SHAPES.get(name, object))
        }


ContentBlocks = Annotated[
    list[ContentBlock], Field(fail_fast=True), at_most(MAX_PARTS), text_as_parts("text")
]


def attached_text(block: ContentBlock, path: str) -> str:
    """The text of a block that the client wrote. Media that no model here takes is a 400."""
    return _Reader(is_from_tool=False).text(dict(block), path)


def returned_text(content: Any, path: str) -> str:
    """The text of what a tool returned. A note stands for anything that cannot be shown."""
    return _Reader(is_from_tool=True).text(content, path)


@dataclass(frozen=True)
class _Reader:
    """Turns content into text and the markers of images. Errors name the content by its path."""

    is_from_tool: bool

    def text(self, content: Any, path: str) -> str:
        if isinstance(content, dict):
            return self._block(content, path)
        if isinstance(content, list):
            return self._blocks(content, path)
        return "" if content is None else str(content)

    def _blocks(self, content: list[Any], path: str) -> str:
        blocks = blocks_in(content)
        texts = [self._block(block, f"{path}[{index}]") for index, block in enumerate(blocks)]
        if len(blocks) < len(content):
            param = f"{path}[{len(blocks)}]"
            error = invalid(f"{param}: Input should be an object.", param)
            texts.append(self._unusable(error, left_out("Content that is not in a block")))
        return _joined(texts)

    def _block(self, block: dict[str, Any], path: str) -> str:
        block_type = str(block.get("type", "object"))
        if block_type == "text":
            if block.get("text") is None:
                return self._unusable(required(f"{path}.text"), note="")
            return str(block["text"])
        if block_type == "image":
            return self._image(block.get("source"), path)
        if block_type == "document":
            return self._document(block, path)
        if block_type == "search_result":
            content = self.text(block.get("content"), f"{path}.content")
            return _joined([*_labelled(block, ("title", "source")), content])
        if block_type == "tool_reference":
            return f"The tool {block.get('tool_name')} is now available."
        if block_type in _MEDIA_TYPES or isinstance(block.get("source"), dict):
            return self._unusable(unknown_part(path, block_type), part_note(block_type))
        filled = [name for name in _NESTED_FIELDS if block.get(name)]
        nested = [self.text(block[name], f"{path}.{name}") for name in filled]
        return _joined(_labelled(block, _LABELLED_FIELDS) + nested) or part_note(block_type)

    def _image(self, source: Any, path: str) -> str:
        source = source if isinstance(source, dict) else {}
        is_url = source.get("type") == "url"
        given = source.get("url" if is_url else "data")
        if not isinstance(given, str):
            error = invalid(f"{path}.source must have base64 data or a url.", f"{path}.source")
            return self._unusable(error, left_out("An image", "it has neither data nor a URL"))
        return mark(given if is_url else f"data:;base64,{given}", path)

    def _document(self, block: dict[str, Any], path: str) -> str:
        source = block.get("source")
        source = source if isinstance(source, dict) else {}
        if source.get("type") == "text" and isinstance(source.get("data"), str):
            text = source["data"]
        elif source.get("type") == "content":
            text = self.text(source.get("content"), f"{path}.source.content")
        else:
            text = self._unusable(unknown_part(path, "document"), left_out("A document"))
        return _joined([*_labelled(block, ("title", "context")), text])

    def _unusable(self, error: RequestError, note: str) -> str:
        if not self.is_from_tool:
            raise error
        return note


def _labelled(block: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """A line such as "title: Oslo" for each of these fields that has a plain value."""
    values = {name: block.get(name) for name in names}
    plain = {name: value for name, value in values.items() if isinstance(value, str | int)}
    return [f"{name}: {value}" for name, value in plain.items() if value != ""]


def _joined(texts: list[str]) -> str:
    return join_parts([text for text in texts if text])
