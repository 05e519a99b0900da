"""Splits the answer, which is all that follows the reasoning, into content and tool calls."""

from collections.abc import Sequence

from deployments.contracts.events import Delta
from deployments.contracts.requests import Tool
from deployments.model.output.formats import ToolCallFormat, TurnFormat
from deployments.model.output.parsers.reading import without_whitespace
from deployments.model.output.parsers.tool_calls import ToolCallParser
from deployments.model.output.patterns import fixed_start
from deployments.model.output.stops import StopMatcher

_NO_MARKUP = TurnFormat()


class AnswerParser:
    """Passes content on until a tool call begins, and gives the rest to a `ToolCallParser`.

    `Let me look. <tool_call>{"name": ...` gives the content "Let me look." and then a call. No
    content follows a call, because the grammar of calls allows none.
    """

    def __init__(
        self,
        call_format: ToolCallFormat | None,
        tools: Sequence[Tool],
        turn: TurnFormat = _NO_MARKUP,
        *,
        constrained: bool,
    ) -> None:
        """Without a `call_format` the whole answer is content.

        The markers of the `turn` are removed from the content. A `constrained` answer obeys a
        grammar from its first character, so its content is never changed or followed by a call.
        """
        self.call_start: str | None = None
        """The text that began the calls, as the grammar spells it. None until they begin."""
        self._call_format = call_format
        self._tools = tools
        self._calls: ToolCallParser | None = None
        self._held_whitespace = ""
        self._held_start = ""
        self._possible_starts: dict[str, str | None] = {}
        """Maps each markup that the answer may start with to its trigger, if it starts a call."""
        if call_format:
            self._possible_starts.update(_call_starts(call_format, tools, constrained))
        if turn.answer_opener:
            self._possible_starts[turn.answer_opener] = None

        self._markers = () if constrained else turn.dropped_markers
        self._calls_may_follow_content = False
        if call_format and not constrained:
            self._calls_may_follow_content = bool(call_format.triggers)
            self._markers += (*call_format.closing_markers, *call_format.triggers)
        self._matcher = StopMatcher(self._markers)

    @property
    def looks_for_calls(self) -> bool:
        return self._call_format is not None

    def feed(self, text: str, delta: Delta) -> None:
        """Adds the content and the calls that this piece of text completes to the delta."""
        if not self._calls:
            text = self.feed_until_calls(text, delta)
        if self._calls:
            self._calls.feed(text, delta)

    def feed_until_calls(self, text: str, delta: Delta) -> str:
        """Like `feed`, but returns what follows `call_start`, so that a grammar can check it."""
        if self._possible_starts:
            text = self._look_for_markup_at_start(text, delta)
        while text and not self._calls:
            self._add_content(self._matcher.add(text), delta)
            marker = self._matcher.matched
            if marker is None:
                return ""
            text = self._matcher.rest
            self._matcher = StopMatcher(self._markers)
            if self._call_format and marker in self._call_format.triggers:
                self._begin_calls(marker, marker, delta)
        return text

    def finish(self, delta: Delta, cut_short: bool) -> None:
        """Adds held text to the content, unless the reply was cut short: it might be markup."""
        if not cut_short and not self._calls:
            delta.text += self._held_start + self._held_whitespace + self._matcher.finish()

    def _look_for_markup_at_start(self, text: str, delta: Delta) -> str:
        """Holds the answer's start until it is clear whether markup stands there.

        Returns the text that is released, without the start of a call or the answer's opener.
        """
        self._held_start += text
        seen = without_whitespace(self._held_start)
        still_possible = {}
        for start, trigger in self._possible_starts.items():
            wanted = without_whitespace(start)
            if seen.startswith(wanted):
                if trigger is not None:
                    self._begin_calls(trigger, start, delta)
                return _after(self._release_start(), start)
            if wanted.startswith(seen):
                still_possible[start] = trigger
        if not still_possible:
            return self._release_start()
        self._possible_starts = still_possible
        return ""

    def _release_start(self) -> str:
        text = self._held_start
        self._held_start = ""
        self._possible_starts = {}
        return text

    def _begin_calls(self, trigger: str, call_start: str, delta: Delta) -> None:
        assert self._call_format is not None
        self.call_start = call_start
        self._calls = ToolCallParser(self._call_format, trigger, self._tools)
        self._calls.feed(call_start.removeprefix(trigger), delta)

    def _add_content(self, text: str, delta: Delta) -> None:
        """Holds trailing whitespace back, because whitespace before a call is the call's markup."""
        text = self._held_whitespace + text
        shown = text.rstrip() if self._calls_may_follow_content else text
        self._held_whitespace = text[len(shown) :]
        delta.text += shown


def _call_starts(
    call_format: ToolCallFormat, tools: Sequence[Tool], constrained: bool
) -> dict[str, str]:
    """Maps each text that makes a call only of an answer that starts with it, to its trigger."""
    # These calls have no marker, so only a tool's name tells them from other text.
    starts = {
        fixed_start(trigger + prefix + tool.name + call_format.after_name).rstrip(): trigger
        for trigger, prefix in call_format.start_triggers.items()
        for tool in tools
    }
    if constrained:
        starts |= {trigger: trigger for trigger in call_format.triggers}
    return starts


def _after(text: str, start: str) -> str:
    """Removes a start from the front of the text, however the model spaced it."""
    for _ in without_whitespace(start):
        text = text.lstrip()[1:]
    return text
