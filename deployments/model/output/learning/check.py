"""Tries a format's grammar and parser on calls that the chat template wrote."""

import functools
import json
from collections.abc import Callable

from llguidance import LLMatcher, LLTokenizer

from deployments.contracts.events import Delta
from deployments.model.output.formats import NamedCall, ToolCallFormat
from deployments.model.output.grammar.lark import write_grammar
from deployments.model.output.learning.calls import SPECIAL_VALUE
from deployments.model.output.learning.probes import FIRST_NAME, SECOND_NAME, tools_for
from deployments.model.output.parsers.answer import AnswerParser

_EVERY_TYPE = {
    "count": 3,
    "items": ["a", "b c"],
    "nested": {"flag": False, "word": "d"},
    "ratio": -1.5,
    "sure": True,
    "text": "two wörds",
}


def reads_back(call_format: ToolCallFormat, write: Callable[[list[NamedCall]], str]) -> bool:
    """Whether sample calls come back unchanged. `write` gives their text, by the template."""
    arguments = dict(_EVERY_TYPE)
    # Templates that put quotes around a string often forget to escape it.
    if call_format.key_values is None or call_format.key_values.around_string:
        arguments["words"] = SPECIAL_VALUE
    calls: list[NamedCall] = [(FIRST_NAME, arguments), (SECOND_NAME, {})]
    text = write(calls)
    if SECOND_NAME not in text:
        calls = calls[:1]
        text = write(calls)
    return _parses(call_format, text, calls) and _is_allowed(call_format, text, calls)


def _parses(call_format: ToolCallFormat, text: str, calls: list[NamedCall]) -> bool:
    delta = Delta(0)
    parser = AnswerParser(call_format, tools_for(calls), constrained=False)
    parser.feed(text, delta)
    parser.finish(delta, cut_short=False)
    try:
        parsed = [(call.name, json.loads(call.arguments)) for call in delta.calls]
    except ValueError:
        return False
    return parsed == calls and not delta.text


def _is_allowed(call_format: ToolCallFormat, text: str, calls: list[NamedCall]) -> bool:
    grammar = write_grammar(None, call_format, tools_for(calls), parallel=True)
    matcher = LLMatcher(_byte_tokenizer(), LLMatcher.grammar_from_lark(grammar), log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@functools.cache
def _byte_tokenizer() -> LLTokenizer:
    """Indexing the model's own vocabulary would add a second to every load."""
    return LLTokenizer("byte")
