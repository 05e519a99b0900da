"""A response's input items: as clients send them, as they are stored, and as chat messages."""

import uuid
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.ingress.api.common.chats import template_call, unknown_part
from deployments.ingress.api.common.fields import (
    MAX_MESSAGES,
    MAX_PARTS,
    Body,
    as_parts,
    at_most,
    required,
)
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import join_parts, mark

Stored = dict[str, Any]
ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
}
_TEXT_TYPES = ("input_text", "output_text", "text", "reasoning_text", "summary_text", "refusal")


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None


Parts = Annotated[list[Part], Field(fail_fast=True), at_most(MAX_PARTS), as_parts("input_text")]


class Item(Body):
    type: str | None = None
    id: Annotated[str, Field(max_length=256)] | None = None
    role: Annotated[Literal["system", "developer", "user", "assistant"], AnyCase] | None = None
    content: Parts | None = None
    summary: Parts = []
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


Items = Annotated[
    list[Item],
    Field(fail_fast=True),
    at_most(MAX_MESSAGES),
    BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
]


def to_stored(item: Item, path: str) -> Stored | None:
    """None for the traces of hosted tools, which no prompt shows."""

    def needed(name: str, kind: Any = object) -> Any:
        if (value := getattr(item, name)) is None:
            raise required(f"{path}.{name}")
        if not isinstance(value, kind):
            raise invalid(f"{path}.{name} should be a string.", f"{path}.{name}")
        return value

    if item.kind not in ID_PREFIXES:
        if item.kind.endswith(("_call", "_output")) or item.kind.startswith("mcp_"):
            return None
        raise invalid(
            f"{path} has the type {quote(item.kind)}, which is not supported.", f"{path}.type"
        )
    head = {
        "type": item.kind,
        "id": item.id or f"{ID_PREFIXES[item.kind]}_{uuid.uuid4().hex}",
        "status": "completed",
    }
    if item.kind == "function_call":
        return head | {name: needed(name, str) for name in ("call_id", "name", "arguments")}
    if item.kind == "function_call_output":
        return head | {
            "call_id": needed("call_id"),
            "output": _output(needed("output"), f"{path}.output"),
        }
    if item.kind == "reasoning":
        summary = _typed(item.summary, "summary_text", f"{path}.summary")
        return head | {
            "summary": summary,
            "content": _typed(item.content or [], "reasoning_text", f"{path}.content"),
        }
    is_reply = needed("role") == "assistant"
    parts = _typed(
        needed("content"), "output_text" if is_reply else "input_text", f"{path}.content"
    )
    return head | {
        "role": item.role,
        "content": [part | {"annotations": []} if is_reply else part for part in parts],
    }


def _typed(parts: list[Part], kind: str, path: str) -> list[dict[str, Any]]:
    typed = []
    for index, part in enumerate(parts):
        if part.type == "input_image" and kind == "input_text":
            if part.image_url is None:
                raise required(f"{path}[{index}].image_url")
            typed.append({"type": "input_image", "image_url": part.image_url, "detail": "auto"})
        elif part.type not in _TEXT_TYPES:
            raise unknown_part(f"{path}[{index}]", part.type)
        elif part.text is None and part.refusal is None:
            raise required(f"{path}[{index}].text")
        else:
            typed.append({"type": kind, "text": part.text or part.refusal or ""})
    return typed


def _output(output: Any, path: str) -> str | list[dict[str, Any]]:
    if isinstance(output, str):
        return output
    try:
        parts = Item.model_validate({"content": output}).content or []
    except ValueError:
        raise invalid(f"{path} should be a string or a list of parts.", path) from None
    return _typed(parts, "input_text", path)


def _joined(parts: str | list[dict[str, Any]]) -> str:
    if isinstance(parts, str):
        return parts
    return join_parts(
        [
            mark(part["image_url"], "input") if "image_url" in part else part["text"]
            for part in parts
        ]
    )


def to_messages(items: list[Stored]) -> list[dict[str, Any]]:
    """Reasoning, text and calls that follow each other are one assistant turn."""
    messages: list[dict[str, Any]] = []
    for item in items:
        if item["type"] == "function_call_output":
            messages.append(
                {
                    "role": "tool",
                    "tool_call_id": item["call_id"],
                    "content": _joined(item["output"]),
                }
            )
            continue
        if item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": _joined(item["content"])})
            continue
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        turn = messages[-1]
        if item["type"] == "function_call":
            turn.setdefault("tool_calls", []).append(
                template_call(item["call_id"], item["name"], item["arguments"])
            )
        elif text := _joined(item["content"] or item.get("summary", [])):
            field = "reasoning_content" if item["type"] == "reasoning" else "content"
            turn[field] = f"{turn[field]}\n{text}" if turn.get(field) else text
    return messages
