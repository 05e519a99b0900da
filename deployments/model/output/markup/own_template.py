"""Reads a reply with the model's own response template, for markup that none of our syntaxes describes."""

import json
from collections.abc import Sequence
from typing import Any

from transformers.utils.chat_parsing import ResponseParser
from transformers.utils.chat_parsing.response_templates import ResponseTemplate

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Tool
from deployments.model.output.markup.thinking import Stage
from deployments.model.prompt.history import for_template

REASONING_FIELDS = ("thinking", "reasoning", "reasoning_content")


def calls_in(value: Any) -> list[tuple[Any, Any]]:
    """The names and arguments in a parsed `tool_calls` field."""
    calls = (
        call for call in (value if isinstance(value, list) else [value]) if isinstance(call, dict)
    )
    functions = (
        call["function"] if isinstance(call.get("function"), dict) else call for call in calls
    )
    return [(function.get("name"), function.get("arguments", {})) for function in functions]


class OwnTemplate:
    """transformers parses a call only once it is closed, so calls arrive whole."""

    def __init__(
        self,
        template: ResponseTemplate,
        prompt_end: str,
        tools: Sequence[Tool],
        most_calls: float,
        hand_over: bool,
    ) -> None:
        """With `hand_over`, a grammar takes over where the answer begins, and this passes it through."""
        prefix = prompt_end if template.start_anchor_re.search(prompt_end) else ""
        self._parser = ResponseParser(
            template, prefix, tools=[for_template(tool) for tool in tools]
        )
        self._names = {tool.name for tool in tools}
        self._most_calls = most_calls
        self._hand_over = hand_over
        self._after_thinking: Stage = "answer" if template.implicit == "content" else "preamble"
        self._calls = 0
        self._space: str | None = None
        self._broken = False
        self.stage: Stage = "undecided" if template.implicit == "content" else "preamble"
        self._take(self._parser.initial_events, Delta(0))

    def feed(self, text: str, delta: Delta) -> str:
        if self._hand_over and self.stage == "answer":
            return text if self._space is not None else self._trimmed(text.lstrip("\n"))
        if self._broken:
            return ""
        try:
            return self._take(self._parser.feed(text), delta)
        except (
            ValueError,
            KeyError,
        ):  # a call that does not parse leaves the parser stuck inside it
            self._broken = True
            return ""

    def finish(self, delta: Delta, cut_short: bool) -> str:
        if cut_short or self._broken:
            return ""
        try:
            return self._take(self._parser.finalize()[1], delta)
        except (ValueError, KeyError):
            return ""

    def _take(self, events: list[dict[str, Any]], delta: Delta) -> str:
        answer = ""
        for event in events:
            kind, field = event["type"], event["field"]
            if field in REASONING_FIELDS:
                self.stage = self._after_thinking if kind == "region_close" else "thinking"
                if kind == "region_chunk":
                    delta.reasoning += self._trimmed(event["text"])
                else:
                    self._space = None
            elif field == "content" and kind != "region_close":
                text = event.get("text", "")
                if text.strip() or self._after_thinking == "preamble":
                    self.stage = "answer"
                answer += self._trimmed(text)
            elif field == "tool_calls" and kind == "region_close":
                self._add_calls(event["value"], delta)
        return answer

    def _trimmed(self, text: str) -> str:
        """Without the whitespace at a field's two ends, which the template strips only once the field closes."""
        if self._hand_over and self.stage == "answer":
            self._space = "" if text else self._space
            return text
        text = text.lstrip() if self._space is None else self._space + text
        shown = text.rstrip()
        self._space = text[len(shown) :] if text else self._space
        return shown

    def _add_calls(self, value: Any, delta: Delta) -> None:
        for name, arguments in calls_in(value):
            if isinstance(name, str) and name in self._names and self._calls < self._most_calls:
                written = (
                    arguments
                    if isinstance(arguments, str)
                    else json.dumps(arguments, ensure_ascii=False)
                )
                delta.add_call(CallDelta(self._calls, name, written))
                self._calls += 1
