"""Parses a reply with the model's response template, where no format of Rayloom's describes it."""

import json
from collections.abc import Sequence
from typing import Any

from transformers.utils.chat_parsing import ResponseParser
from transformers.utils.chat_parsing.response_templates import ResponseTemplate

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Tool
from deployments.model.output.parsers.reasoning import Stage
from deployments.model.output.schemas import function_definition

REASONING_FIELDS = ("thinking", "reasoning", "reasoning_content")
"""The names that response templates give to the field that holds the reasoning."""


def parsed_calls(value: Any) -> list[tuple[Any, Any]]:
    """The name and arguments of each call in a `tool_calls` field that transformers has parsed."""
    calls = value if isinstance(value, list) else [value]
    found = []
    for call in calls:
        if isinstance(call, dict):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            found.append((function.get("name"), function.get("arguments", {})))
    return found


class ResponseTemplateParser:
    """A `ReasoningParser` that wraps the parser in transformers, and so finds tool calls too.

    transformers reports a call, such as `<py>[weather(city='Oslo')]</py>`, only after its closing
    marker. These calls therefore reach the client whole, and not in pieces.
    """

    def __init__(
        self,
        template: ResponseTemplate,
        prompt_end: str,
        tools: Sequence[Tool],
        *,
        parallel_calls: bool,
        constrained: bool,
    ) -> None:
        """A `constrained` answer obeys a grammar, so it is passed on without being parsed."""
        prefix = prompt_end if template.start_anchor_re.search(prompt_end) else ""
        definitions: list[Any] = [function_definition(tool) for tool in tools]
        self._parser = ResponseParser(template, prefix, tools=definitions)
        self._tool_names = {tool.name for tool in tools}
        self._parallel_calls = parallel_calls
        self._constrained = constrained
        self._answer_has_header = template.implicit != "content"
        self._call_count = 0
        self._at_field_start = True
        self._held_whitespace = ""
        self._failed = False
        reasoning = [template.fields[name] for name in REASONING_FIELDS if name in template.fields]
        self._closers = [closer for field in reasoning for closer in field.close_literals or ()]
        self.stage: Stage = "header" if self._answer_has_header else "undecided"
        self._handle(self._parser.initial_events, Delta(0))

    @property
    def _in_constrained_answer(self) -> bool:
        return self._constrained and self.stage == "answer"

    def feed(self, text: str, delta: Delta) -> str:
        if self._in_constrained_answer:
            return self._trimmed(text.lstrip("\n") if self._at_field_start else text)
        if self._failed:
            return ""
        try:
            return self._handle(self._parser.feed(text), delta)
        except (ValueError, KeyError):
            # After a call that does not parse, the parser in transformers stays stuck in that call.
            self._failed = True
            return ""

    def finish(self, delta: Delta, cut_short: bool) -> str:
        if cut_short or self._failed:
            return ""
        try:
            _, events = self._parser.finalize()
            return self._handle(events, delta)
        except (ValueError, KeyError):
            return ""

    def text_that_closes(self) -> str:
        """Returns "" if only a regex describes the end of the reasoning."""
        return self._closers[0] if self._closers else ""

    def _handle(self, events: list[dict[str, Any]], delta: Delta) -> str:
        """Adds the reasoning and calls in the parser's events to the delta. Returns the content."""
        content = ""
        for event in events:
            closes_field = event["type"] == "region_close"
            if event["field"] in REASONING_FIELDS:
                self._handle_reasoning(event, delta)
            elif event["field"] == "content" and not closes_field:
                text = event.get("text", "")
                if text.strip() or self._answer_has_header:
                    self.stage = "answer"
                content += self._trimmed(text)
            elif event["field"] == "tool_calls" and closes_field:
                self._add_calls(event["value"], delta)
        return content

    def _handle_reasoning(self, event: dict[str, Any], delta: Delta) -> None:
        self.stage = "reasoning"
        if event["type"] == "region_chunk":
            delta.reasoning += self._trimmed(event["text"])
            return
        self._at_field_start = True
        self._held_whitespace = ""
        if event["type"] == "region_close":
            self.stage = "header" if self._answer_has_header else "answer"

    def _trimmed(self, text: str) -> str:
        """Drops whitespace at a field's start, and holds back whitespace that may be at its end.

        transformers strips a field only when the field closes, which is too late for streaming.
        """
        if not self._in_constrained_answer:
            text = text.lstrip() if self._at_field_start else self._held_whitespace + text
        if not text:
            return ""
        self._at_field_start = False
        shown = text if self._in_constrained_answer else text.rstrip()
        self._held_whitespace = text[len(shown) :]
        return shown

    def _add_calls(self, value: Any, delta: Delta) -> None:
        """Adds the calls that the request allows. No grammar has kept the others out."""
        for name, arguments in parsed_calls(value):
            if not isinstance(name, str) or name not in self._tool_names:
                continue
            if self._call_count and not self._parallel_calls:
                return
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            delta.add_call(CallDelta(self._call_count, name, arguments))
            self._call_count += 1
