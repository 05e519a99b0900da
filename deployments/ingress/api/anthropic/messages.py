"""Translates Anthropic's messages for chat templates."""

import re
from typing import Annotated, Any, Literal

from deployments.contracts.failures import invalid
from deployments.ingress.api.anthropic.content import (
    ContentBlock,
    ContentBlocks,
    attached_text,
    returned_text,
)
from deployments.ingress.api.common.chats import ReasoningEffort, template_call
from deployments.ingress.api.common.fields import Body, required
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import join_parts
from deployments.validation import AnyCase

_Message = dict[str, Any]
_Located = tuple[ContentBlock, str]
"""A block, and its path in the request's body for error messages."""

_ASSISTANT_ONLY_TYPES = ("tool_use", "thinking")
# A model imitates its earlier replies, so their other blocks are left out without a note.
_SHOWN_IN_REPLIES = ("text", "image", "document", "search_result")
_NEVER_SHOWN = ("redacted_thinking", "compaction", "tool_addition", "tool_removal")
# Claude Code starts its system prompt with this line, whose values change between requests. Left in
# the prompt, it would defeat the prefix cache.
_BILLING_LINE = re.compile(r"\A\s*x-anthropic-billing-header:.*\n*")
_SUMMARY = "This is a summary of the conversation so far:\n\n{}"


class TurnConfig(Body):
    """What a system message changes from its place in the conversation onward."""

    effort: ReasoningEffort | None = None


class AnthropicMessage(Body):
    """One message of a conversation. Only a system message may have no content."""

    role: Annotated[Literal["user", "assistant", "system"], AnyCase]
    content: ContentBlocks | None = None
    clear_at: str = "never"
    output_config: TurnConfig = TurnConfig()

    @property
    def blocks(self) -> list[ContentBlock]:
        return self.content or []


def template_messages(
    system: list[ContentBlock], messages: list[AnthropicMessage]
) -> list[_Message]:
    """The system prompt and the conversation, as chat templates expect them."""
    user_turns = [index for index, message in enumerate(messages) if message.role == "user"]
    last_user_turn = max(user_turns, default=-1)
    hosted_calls = {
        block.id: block
        for message in messages
        for block in message.blocks
        if block.type.endswith("_tool_use")
    }
    history: list[_Message] = []
    for index, message in enumerate(messages):
        blocks = _checked_blocks(message, f"messages[{index}].content")
        summary, blocks = _split_at_compaction(blocks)
        if summary:
            history = [{"role": "user", "content": _SUMMARY.format(summary)}]
            if not blocks:
                continue
        if message.role == "assistant":
            history += _assistant_messages(blocks, hosted_calls)
        elif message.role == "user":
            history += _user_messages(blocks)
        elif message.clear_at != "next_user_message" or index > last_user_turn:
            history += _system_messages(blocks)
    return _system_messages(_located(system, "system")) + history


def _located(blocks: list[ContentBlock], path: str) -> list[_Located]:
    return [(block, f"{path}[{index}]") for index, block in enumerate(blocks)]


def _checked_blocks(message: AnthropicMessage, content_path: str) -> list[_Located]:
    if message.content is None and message.role != "system":
        raise required(content_path)
    forbidden = ("tool_result",) if message.role == "assistant" else _ASSISTANT_ONLY_TYPES
    blocks = _located(message.blocks, content_path)
    for block, path in blocks:
        if block.type in forbidden:
            problem = f"{path} is a {quote(block.type)} block, which this role cannot send."
            raise invalid(problem, f"{path}.type")
    return blocks


def _split_at_compaction(blocks: list[_Located]) -> tuple[str, list[_Located]]:
    """The last summary, which stands for all that came before it, and the blocks after it."""
    for position, (block, _) in reversed(list(enumerate(blocks))):
        if block.type == "compaction" and block.content and isinstance(block.content, str):
            return block.content, blocks[position + 1 :]
    return "", blocks


def _system_messages(blocks: list[_Located]) -> list[_Message]:
    texts = [_BILLING_LINE.sub("", text) for text in _texts(blocks)]
    content = join_parts([text for text in texts if text])
    return [{"role": "system", "content": content}] if content else []


def _user_messages(blocks: list[_Located]) -> list[_Message]:
    """A message for each tool result, and then one for the rest of the content."""
    results: list[_Message] = []
    others = []
    for block, path in blocks:
        if block.type == "tool_result":
            results.append(_tool_message(block, path))
        elif results and block.type in ("image", "document"):
            # Earlier versions of Claude Code put a PDF that a tool has read after its result.
            media = returned_text(dict(block), path)
            results[-1]["content"] = join_parts([results[-1]["content"], media])
        else:
            others.append((block, path))
    text = join_parts(_texts(others))
    if results and not text:
        return results
    return [*results, {"role": "user", "content": text}]


def _assistant_messages(
    blocks: list[_Located], hosted_calls: dict[str | None, ContentBlock]
) -> list[_Message]:
    """Anthropic runs its own tools within a reply. Each becomes an ordinary call and its result."""
    messages: list[_Message] = []
    unwritten: list[_Located] = []
    for block, path in blocks:
        call = hosted_calls.get(block.tool_use_id) if block.tool_use_id else None
        if call and call.name and block.type.endswith("_tool_result"):
            messages.append(_reply(unwritten, [_tool_call(call, path)]))
            messages.append(_tool_message(block, path))
            unwritten = []
        else:
            unwritten.append((block, path))
    # The client's own calls come last, as the next message has their results.
    calls = [_tool_call(block, path) for block, path in blocks if block.type == "tool_use"]
    if unwritten or calls or not messages:
        messages.append(_reply(unwritten, calls))
    return messages


def _reply(blocks: list[_Located], calls: list[dict[str, Any]]) -> _Message:
    shown = [(block, path) for block, path in blocks if block.type in _SHOWN_IN_REPLIES]
    message: _Message = {"role": "assistant", "content": join_parts(_texts(shown))}
    if calls:
        message["tool_calls"] = calls
    thoughts = [block.thinking for block, _ in blocks if block.thinking]
    if thoughts:
        message["reasoning_content"] = "\n".join(thoughts)
    return message


def _texts(blocks: list[_Located]) -> list[str]:
    texts = []
    for block, path in blocks:
        if block.type.endswith("_tool_result"):
            texts.append(returned_text(block.content, f"{path}.content"))
        elif block.type not in _NEVER_SHOWN:
            texts.append(attached_text(block, path))
    return texts


def _tool_call(block: ContentBlock, path: str) -> dict[str, Any]:
    if block.name is None:
        raise required(f"{path}.name")
    return template_call(block.id, block.name, block.input)


def _tool_message(block: ContentBlock, path: str) -> _Message:
    if block.tool_use_id is None:
        raise required(f"{path}.tool_use_id")
    text = returned_text(block.content, f"{path}.content")
    if block.is_error:
        text = f"Error: {text}"
    return {"role": "tool", "tool_call_id": block.tool_use_id, "content": text}
