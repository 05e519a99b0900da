"""One choice's deltas as a row of blocks, for protocols that open and close each part of a reply."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from deployments.contracts.events import Accepted, Delta

Kind = Literal["reasoning", "text", "call"]
Change = Literal["open", "grow", "close"]


@dataclass
class Block:
    index: int
    kind: Kind
    name: str = ""
    call_id: str = ""
    text: str = ""
    complete: bool = False


class Blocks:
    def __init__(self, accepted: Accepted) -> None:
        self.all: list[Block] = []
        self._accepted = accepted

    def add(self, delta: Delta) -> Iterator[tuple[Change, Block, str]]:
        """Each change, its block, and the text that it adds."""
        if delta.reasoning:
            yield from self._grow("reasoning", delta.reasoning)
        if delta.text or (delta.finish_reason and not self.all and not delta.calls):
            yield from self._grow("text", delta.text)
        for call in delta.calls:
            if call.name is not None:
                yield from self._open(
                    Block(
                        len(self.all), "call", call.name, self._accepted.call_id(0, call.position)
                    )
                )
            yield from self._grow("call", call.arguments)
        if delta.finish_reason:
            yield from self._close(complete=delta.finish_reason != "length")

    def _grow(self, kind: Kind, text: str) -> Iterator[tuple[Change, Block, str]]:
        if not self.all or self.all[-1].kind != kind:
            yield from self._open(Block(len(self.all), kind))
        if text:
            self.all[-1].text += text
            yield "grow", self.all[-1], text

    def _open(self, block: Block) -> Iterator[tuple[Change, Block, str]]:
        yield from self._close(complete=True)
        self.all.append(block)
        yield "open", block, ""

    def _close(self, complete: bool) -> Iterator[tuple[Change, Block, str]]:
        if self.all:
            self.all[-1].complete = complete
            yield "close", self.all[-1], ""
