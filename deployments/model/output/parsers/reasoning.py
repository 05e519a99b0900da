"""Takes the reasoning off the front of a reply."""

from typing import Literal, Protocol

from deployments.contracts.events import Delta
from deployments.model.output.formats import Delimiters
from deployments.model.output.stops import StopMatcher

Stage = Literal["undecided", "reasoning", "header", "answer"]
"""How far a reply has come.

A reply is "undecided" until its first characters show whether it opens with reasoning. A "header"
is markup that some models must write before the answer, such as `<|channel|>final<|message|>`.
"""


class ReasoningParser(Protocol):
    """The first of the two parsers that a reply's text passes through."""

    stage: Stage

    def feed(self, text: str, delta: Delta) -> str:
        """Adds any reasoning to the delta, and returns the text that belongs to the answer."""

    def finish(self, delta: Delta, cut_short: bool) -> str:
        """Returns the answer's text that was held back. `cut_short` means a length limit hit."""

    def text_that_closes(self) -> str:
        """What the model would have to write next to end its reasoning."""


class ReasoningTagParser:
    """Parses reasoning that stands between two tags.

    `<think>Two and two.</think>Four` gives the reasoning "Two and two." and the answer "Four".
    Line breaks next to a tag are dropped. A tool call at the start of a line also ends the
    reasoning, because models forget the closing tag.
    """

    def __init__(
        self,
        tags: Delimiters | None,
        stage: Stage,
        call_triggers: tuple[str, ...],
        repeats: bool = False,
    ) -> None:
        """With `repeats`, more reasoning may follow the closing tag."""
        self.stage: Stage = stage if tags else "answer"
        self._tags = tags or Delimiters("", "")
        self._stage_after_tag: Stage = "undecided" if repeats else "answer"
        self._ends = (self._tags.close, *("\n" + trigger for trigger in call_triggers))
        self._end = StopMatcher(self._ends)
        # Held text may be the start of the opening tag, or line breaks before the closing tag.
        self._held = ""
        self._just_after_tag = self.stage == "reasoning"

    def feed(self, text: str, delta: Delta) -> str:
        if self.stage == "undecided":
            text = self._look_for_opening_tag(text)
        if self.stage == "reasoning":
            text = self._read_reasoning(text, delta)
            if text:
                return self.feed(text, delta)
        return self._without_line_breaks_after_tag(text)

    def finish(self, delta: Delta, cut_short: bool) -> str:
        if self.stage == "undecided" and not cut_short:
            return self._held
        return ""

    def text_that_closes(self) -> str:
        return self._tags.close.removeprefix(self._end.held)

    def _look_for_opening_tag(self, text: str) -> str:
        """Leaves the undecided stage if the text allows, and returns text for the next stage."""
        text = self._held + text
        self._held = ""
        start = text.lstrip()
        if start.startswith(self._tags.open):
            self.stage = "reasoning"
            self._just_after_tag = True
            return start.removeprefix(self._tags.open)
        if self._tags.open.startswith(start):
            self._held = text
            return ""
        self.stage = "answer"
        return text

    def _read_reasoning(self, text: str, delta: Delta) -> str:
        """Adds reasoning to the delta, and returns any text that follows the reasoning's end."""
        reasoning = self._held + self._without_line_breaks_after_tag(self._end.add(text))
        shown = reasoning.rstrip("\n")
        self._held = reasoning[len(shown) :]
        delta.reasoning += shown
        end = self._end
        if not end.matched:
            return ""
        self._end = StopMatcher(self._ends)
        self._held = ""
        self._just_after_tag = True
        if end.matched == self._tags.close:
            self.stage = self._stage_after_tag
            return end.rest
        # A tool call ended the reasoning, and the answer's parser has to see the call's trigger.
        self.stage = "answer"
        return end.matched + end.rest

    def _without_line_breaks_after_tag(self, text: str) -> str:
        if self._just_after_tag:
            text = text.lstrip("\n")
            self._just_after_tag = not text
        return text
