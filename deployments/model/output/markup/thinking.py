"""Takes the thinking off the front of a reply."""

from typing import Literal, Protocol

from deployments.contracts.events import Delta
from deployments.model.output.markup.syntax import ThinkTags
from deployments.model.output.stops import StopMatcher

Stage = Literal["undecided", "thinking", "preamble", "answer"]
"""A preamble is other markup that must come before the answer."""


class Opening(Protocol):
    stage: Stage

    def feed(self, text: str, delta: Delta) -> str:
        """Adds reasoning to the delta, and returns the text that belongs to the answer."""

    def finish(self, delta: Delta, cut_short: bool) -> str: ...


class Thinking:
    def __init__(self, tags: ThinkTags | None, stage: Stage, triggers: tuple[str, ...]) -> None:
        """A call at the start of a line ends the thinking too, as models forget to close it."""
        self.stage: Stage = stage if tags else "answer"
        self._tags = tags or ThinkTags("", "")
        self._end = StopMatcher((self._tags.close, *(f"\n{trigger}" for trigger in triggers)))
        self._held = ""
        self._trims = self.stage == "thinking"

    def feed(self, text: str, delta: Delta) -> str:
        if self.stage == "undecided":
            text = self._decide(text)
        if self.stage == "thinking":
            thought = self._held + self._trimmed(self._end.add(text))
            shown = thought.rstrip("\n")
            self._held = thought[len(shown) :]
            delta.reasoning += shown
            if not self._end.matched:
                return ""
            self.stage, self._held, self._trims, text = "answer", "", True, self._end.rest
            text = text if self._end.matched == self._tags.close else self._end.matched + text
        return self._trimmed(text)

    def finish(self, delta: Delta, cut_short: bool) -> str:
        return self._held if self.stage == "undecided" and not cut_short else ""

    def _decide(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if text.lstrip().startswith(self._tags.open):
            self.stage, self._trims = "thinking", True
            return text.lstrip().removeprefix(self._tags.open)
        if self._tags.open.startswith(text.lstrip()):
            self._held = text
            return ""
        self.stage = "answer"
        return text

    def _trimmed(self, text: str) -> str:
        """The line breaks after a tag belong to it."""
        if self._trims:
            text = text.lstrip("\n")
            self._trims = not text
        return text
