"""Translates a conversation's stored items into messages for chat templates."""

from itertools import groupby
from typing import Any

from deployments.ingress.api.common.chats import template_call
from deployments.ingress.api.responses.items import StoredItem
from deployments.ingress.http.images import join_parts, mark


def to_messages(items: list[StoredItem]) -> list[dict[str, Any]]:
    """The model's reasoning, text and calls become one message where they follow each other."""
    messages = []
    for is_from_model, group in groupby(items, _is_from_model):
        if is_from_model:
            messages.append(_assistant_message(list(group)))
        else:
            messages += [_client_message(item) for item in group]
    return messages


def _is_from_model(item: StoredItem) -> bool:
    if item["type"] == "message":
        return bool(item["role"] == "assistant")
    return item["type"] in ("reasoning", "function_call")


def _client_message(item: StoredItem) -> dict[str, Any]:
    if item["type"] == "function_call_output":
        content = _text_of(item["output"])
        return {"role": "tool", "tool_call_id": item["call_id"], "content": content}
    return {"role": item["role"], "content": _text_of(item["content"])}


def _assistant_message(items: list[StoredItem]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    for item in items:
        if item["type"] == "function_call":
            call = template_call(item["call_id"], item["name"], item["arguments"])
            message.setdefault("tool_calls", []).append(call)
            continue
        text = _text_of(item["content"] or item.get("summary", []))
        field = "reasoning_content" if item["type"] == "reasoning" else "content"
        if text:
            message[field] = f"{message[field]}\n{text}" if message.get(field) else text
    return message


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return join_parts([_text_of_part(part) for part in content])


def _text_of_part(part: dict[str, Any]) -> str:
    if part["type"] == "input_image":
        return mark(part["image_url"], "input")
    return str(part["text"])
