"""Splits one choice's deltas into blocks of reasoning, text and tool calls.

Responses, Assistants and Anthropic's Messages all announce the start and the end of each part of a
reply. A replica's deltas mark neither, so the boundaries are worked out here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from deployments.contracts.events import Accepted, Delta

BlockKind = Literal["reasoning", "text", "call"]


@dataclass
class ReplyBlock:
    """An unbroken stretch of reasoning or of text, or one tool call."""

    index: int
    kind: BlockKind
    tool_name: str = ""
    call_id: str = ""
    text: str = ""
    """What the block holds so far. For a tool call, that is the JSON of its arguments."""
    complete: bool = False
    """Whether the block has closed without being cut short by the token limit."""


class BlockChange(NamedTuple):
    """One step in a block's life: it opens, grows any number of times, and closes."""

    action: Literal["open", "grow", "close"]
    block: ReplyBlock
    added_text: str = ""


class BlockSplitter:
    """Collects the blocks of a generation that has one choice."""

    def __init__(self, accepted: Accepted) -> None:
        self.blocks: list[ReplyBlock] = []
        self._accepted = accepted

    def add(self, delta: Delta) -> Iterator[BlockChange]:
        """Applies a delta step by step, so each block is seen as it was at that change."""
        if delta.reasoning:
            yield from self._grow("reasoning", delta.reasoning)
        # A reply that ends without any output still gets one empty text block.
        ends_empty = delta.finish_reason and not self.blocks and not delta.calls
        if delta.text or ends_empty:
            yield from self._grow("text", delta.text)
        for call in delta.calls:
            if call.name is not None:
                call_id = self._accepted.call_id(choice=0, position=call.position)
                yield from self._open(ReplyBlock(len(self.blocks), "call", call.name, call_id))
            yield from self._grow("call", call.arguments)
        if delta.finish_reason:
            yield from self._close_last(complete=delta.finish_reason != "length")

    def _grow(self, kind: BlockKind, text: str) -> Iterator[BlockChange]:
        if not self.blocks or self.blocks[-1].kind != kind:
            yield from self._open(ReplyBlock(len(self.blocks), kind))
        if text:
            self.blocks[-1].text += text
            yield BlockChange("grow", self.blocks[-1], text)

    def _open(self, block: ReplyBlock) -> Iterator[BlockChange]:
        yield from self._close_last(complete=True)
        self.blocks.append(block)
        yield BlockChange("open", block)

    def _close_last(self, complete: bool) -> Iterator[BlockChange]:
        if self.blocks:
            self.blocks[-1].complete = complete
            yield BlockChange("close", self.blocks[-1])
