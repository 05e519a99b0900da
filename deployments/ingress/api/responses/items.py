"""A response's input items: as clients send them, and as they are stored."""

import uuid
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.ingress.api.common.content_parts import unknown_part
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    MAX_PARTS,
    Body,
    at_most,
    required,
    text_as_parts,
)
from deployments.ingress.http.errors import quote

StoredItem = dict[str, Any]
"""An input or output item with every field filled in, as the database and replies hold it."""

ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
}
"""The prefix of an item's id, for each type of item that this server keeps."""
_TEXT_TYPES = ("input_text", "output_text", "text", "reasoning_text", "summary_text", "refusal")


class InputPart(Body):
    """A text or an image within an input item."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None

    def to_stored(self, text_type: str, path: str) -> dict[str, Any]:
        """Clients mix up the types of text, so any text is stored as `text_type`."""
        if self.type == "input_image" and text_type == "input_text":
            if self.image_url is None:
                raise required(f"{path}.image_url")
            return {"type": "input_image", "image_url": self.image_url, "detail": "auto"}
        if self.type not in _TEXT_TYPES:
            raise unknown_part(path, self.type)
        if self.text is None and self.refusal is None:
            raise required(f"{path}.text")
        return {"type": text_type, "text": self.text or self.refusal or ""}


_Parts = Annotated[
    list[InputPart], Field(fail_fast=True), at_most(MAX_PARTS), text_as_parts("input_text")
]


class InputItem(Body):
    """A message, reasoning, a function call, a call's output, or a reference to a stored item."""

    type: str | None = None
    id: Annotated[str, Field(max_length=256)] | None = None
    role: Annotated[Literal["system", "developer", "user", "assistant"], AnyCase] | None = None
    content: _Parts | None = None
    summary: _Parts = []
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None

    @property
    def item_type(self) -> str:
        """The type that was given, or else the type that the item's fields imply."""
        if self.type:
            return self.type
        if self.id and not self.role:
            return "item_reference"
        return "message"

    def to_stored(self, path: str) -> StoredItem | None:
        """None for a hosted tool's call or result, which no prompt shows. Errors name `path`."""
        item_type = self.item_type
        if item_type == "message":
            fields = self._message_fields(path)
        elif item_type == "reasoning":
            fields = self._reasoning_fields(path)
        elif item_type == "function_call":
            fields = self._call_fields(path)
        elif item_type == "function_call_output":
            fields = self._call_output_fields(path)
        elif item_type.endswith(("_call", "_output")) or item_type.startswith("mcp_"):
            return None
        else:
            problem = f"{path} has the type {quote(item_type)}, which is not supported."
            raise invalid(problem, f"{path}.type")
        item_id = self.id or f"{ID_PREFIXES[item_type]}_{uuid.uuid4().hex}"
        return {"type": item_type, "id": item_id, "status": "completed"} | fields

    def _message_fields(self, path: str) -> dict[str, Any]:
        self._require(path, "role", "content")
        if self.role == "assistant":
            content = _stored_parts(self.content, "output_text", f"{path}.content")
            for part in content:
                part["annotations"] = []
        else:
            content = _stored_parts(self.content, "input_text", f"{path}.content")
        return {"role": self.role, "content": content}

    def _reasoning_fields(self, path: str) -> dict[str, Any]:
        return {
            "summary": _stored_parts(self.summary, "summary_text", f"{path}.summary"),
            "content": _stored_parts(self.content, "reasoning_text", f"{path}.content"),
        }

    def _call_fields(self, path: str) -> dict[str, Any]:
        self._require(path, "call_id", "name", "arguments")
        if not isinstance(self.arguments, str):
            raise invalid(f"{path}.arguments should be a string.", f"{path}.arguments")
        return {"call_id": self.call_id, "name": self.name, "arguments": self.arguments}

    def _call_output_fields(self, path: str) -> dict[str, Any]:
        self._require(path, "call_id", "output")
        return {"call_id": self.call_id, "output": _stored_output(self.output, f"{path}.output")}

    def _require(self, path: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is None:
                raise required(f"{path}.{name}")


def _text_as_user_message(given: Any) -> Any:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given


InputItems = Annotated[
    list[InputItem],
    Field(fail_fast=True),
    at_most(MAX_MESSAGES),
    BeforeValidator(_text_as_user_message, json_schema_input_type=str | list[InputItem]),
]


def _stored_parts(parts: list[InputPart] | None, text_type: str, path: str) -> list[dict[str, Any]]:
    return [part.to_stored(text_type, f"{path}[{index}]") for index, part in enumerate(parts or [])]


def _stored_output(output: Any, path: str) -> str | list[dict[str, Any]]:
    """Checks a function's output. The field is untyped, as hosted tools put other values in it."""
    if isinstance(output, str):
        return output
    try:
        parts = InputItem.model_validate({"content": output}).content
    except ValueError:
        raise invalid(f"{path} should be a string or a list of parts.", path) from None
    return _stored_parts(parts, "input_text", path)
