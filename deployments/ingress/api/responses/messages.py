"""Translates a conversation's stored items into messages for chat templates."""

from itertools import groupby
from typing import Any

from deployments.ingress.api.common.chats import template_call
from deployments.ingress.api.common.custom_tools import custom_template_call
from deployments.ingress.api.responses.items import StoredItem
from deployments.ingress.api.responses.tools import TOOL_SEARCH, callees_by_flat_name, flat_name
from deployments.ingress.http.images import join_parts, mark

_CALL_TYPES = ("function_call", "custom_tool_call", "tool_search_call")


def to_messages(items: list[StoredItem]) -> list[dict[str, Any]]:
    """The model's reasoning, text and calls become one message where they follow each other."""
    messages = []
    for is_from_model, group in groupby(filter(_is_shown, items), _is_from_model):
        if is_from_model:
            messages.append(_assistant_message(list(group)))
        else:
            messages += [_client_message(item) for item in group]
    return messages


def _is_shown(item: StoredItem) -> bool:
    """Added tools join the request's own. Reasoning that came encrypted has no text."""
    if item["type"] == "reasoning":
        return bool(item["content"] or item["summary"])
    return bool(item["type"] != "additional_tools")


def _is_from_model(item: StoredItem) -> bool:
    if item["type"] == "message":
        return bool(item["role"] == "assistant")
    return item["type"] in ("reasoning", *_CALL_TYPES)


def _client_message(item: StoredItem) -> dict[str, Any]:
    if item["type"] == "message":
        return {"role": item["role"], "content": _text_of(item["content"])}
    if item["type"] == "tool_search_output":
        names = ", ".join(callees_by_flat_name(item["tools"]))
        content = f"You can now call these tools: {names}" if names else "No tools were found."
    else:
        content = _text_of(item["output"])
    return {"role": "tool", "tool_call_id": item["call_id"], "content": content}


def _assistant_message(items: list[StoredItem]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    for item in items:
        if item["type"] in _CALL_TYPES:
            message.setdefault("tool_calls", []).append(_call(item))
            continue
        text = _text_of(item["content"] or item.get("summary", []))
        field = "reasoning_content" if item["type"] == "reasoning" else "content"
        if text:
            message[field] = f"{message[field]}\n{text}" if message.get(field) else text
    return message


def _call(item: StoredItem) -> dict[str, Any]:
    if item["type"] == "tool_search_call":
        return template_call(item["call_id"], TOOL_SEARCH, item["arguments"])
    name = flat_name(item.get("namespace"), item["name"])
    if item["type"] == "custom_tool_call":
        return custom_template_call(item["call_id"], name, item["input"])
    return template_call(item["call_id"], name, item["arguments"])


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return join_parts([_text_of_part(part) for part in content])


def _text_of_part(part: dict[str, Any]) -> str:
    if part["type"] == "input_image":
        return mark(part["image_url"], "input")
    return str(part["text"])
