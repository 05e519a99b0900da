"""Splits what follows the thinking into text and tool calls."""

from collections.abc import Sequence

from deployments.contracts.events import Delta
from deployments.contracts.requests import Tool
from deployments.model.output.markup.calls import CallReader
from deployments.model.output.markup.syntax import CallSyntax
from deployments.model.output.stops import StopMatcher


class Answer:
    """Text, and then perhaps calls. Once a call has begun, its grammar allows no more text."""

    def __init__(
        self,
        syntax: CallSyntax | None,
        tools: Sequence[Tool],
        strays: tuple[str, ...],
        constrained: bool,
    ) -> None:
        """`strays` are dropped from the text. Text that is `constrained` is never changed, nor followed by a call."""
        self.trigger: str | None = None
        """The text that began the calls, as the grammar spells it."""
        self._syntax, self._tools = syntax, tools
        self._calls: CallReader | None = None
        self._space = ""
        self._start = ""
        self._at_start: dict[str, str] = {}
        triggers = tuple(syntax.openings) if syntax else ()
        if syntax and syntax.only_at_start:  # only a tool's name tells a call from other JSON
            self._at_start = {
                trigger + lead + tool.name + syntax.after_name.rstrip(): trigger
                for trigger, lead in syntax.openings.items()
                for tool in tools
            }
        elif syntax and constrained:
            self._at_start = {trigger: trigger for trigger in triggers}
        self._markers = () if constrained else strays + (() if self._at_start else triggers)
        self._watch = StopMatcher(self._markers)
        self._holds_space = bool(syntax and not constrained and not self._at_start)

    @property
    def watches_for_calls(self) -> bool:
        return self._syntax is not None

    def feed(self, text: str, delta: Delta) -> None:
        if self._at_start:
            text = self._look_at_start(text)
        while text and not self._calls:
            self._write(self._watch.add(text), delta)
            if (marker := self._watch.matched) is None:
                return
            text, self._watch = self._watch.rest, StopMatcher(self._markers)
            if self._syntax and marker in self._syntax.openings:
                self._begin_calls(marker)
        if self._calls:
            self._calls.feed(text, delta)

    def finish(self, delta: Delta, cut_short: bool) -> None:
        """What is held might have become markup, so a reply that was cut short goes without it."""
        if not cut_short and not self._calls:
            delta.text += self._start + self._space + self._watch.finish()

    def _look_at_start(self, text: str) -> str:
        """Returns the text that no longer has to be held."""
        self._start += text
        squeezed = _squeezed(self._start)
        heads = {
            head: trigger
            for head, trigger in self._at_start.items()
            if _agree(_squeezed(head), squeezed)
        }
        head = next((head for head in heads if len(squeezed) >= len(_squeezed(head))), None)
        if heads and head is None:
            self._at_start = heads
            return ""
        text, self._start, self._at_start = self._start, "", {}
        if head is not None:
            self._begin_calls(trigger := heads[head])
            self.trigger = head
            for _ in _squeezed(trigger):
                text = text.lstrip()[1:]
        return text

    def _begin_calls(self, trigger: str) -> None:
        assert self._syntax is not None
        self.trigger, self._calls = trigger, CallReader(self._syntax, trigger, self._tools)

    def _write(self, text: str, delta: Delta) -> None:
        """Whitespace before a call belongs to its markup."""
        text = self._space + text
        shown = text.rstrip() if self._holds_space else text
        self._space = text[len(shown) :]
        delta.text += shown


def _agree(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _squeezed(text: str) -> str:
    return "".join(text.split())
