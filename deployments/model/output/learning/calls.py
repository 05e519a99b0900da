"""Works out a format of tool calls from the differences between sample calls.

Each sample is cut at its known words, which leaves the template's own texts. A call with one
argument, and a call with two, give these:

    <call>NAME<key>KEY</key><value>VALUE</value></call>
    <call>NAME<key>KEY</key><value>VALUE</value>,<key>KEY</key><value>VALUE</value></call>

What follows the first value in both closes a value, and the rest of it separates two arguments.
"""

import re
from dataclasses import replace
from typing import Any, Literal

from deployments.model.output.formats import (
    NO_DELIMITERS,
    Delimiters,
    KeyValueFormat,
    NamedCall,
    ToolCallFormat,
)
from deployments.model.output.learning.probes import (
    CALL_IDS,
    FIRST_KEY,
    FIRST_NAME,
    SECOND_KEY,
    SECOND_NAME,
    TEXT,
    VALUE,
    Probes,
)
from deployments.model.output.learning.texts import Splitter, UnlearnableError, cut, without_start
from deployments.model.output.learning.turns import ONE_CALL, TWO_CALLS, Turns
from deployments.model.output.patterns import CALL_ID, INDEX, NAME, TYPE, fixed_start

SPECIAL_VALUE = 'a <b> & "c"\nd'
_NUMBER = 987654
_JSON_ARGUMENTS = re.compile(rf'\{{\s*"{FIRST_KEY}"\s*:\s*"{VALUE}"\s*\}}')
_SMALL_NUMBER = re.compile(r"(?<!\w)[012](?!\w)")
# No ordinary text has a tag, or signs before a word for a call, as in `[[call` or a `tool` fence.
_START_OF_MARKUP = re.compile(r"""<|[^\w\s{"']{2,}(?i:tool|call|function_call)""")
# A longer text after the calls is no markup, but something like an instruction for the next turn.
_LONGEST_END = 120


class CallLearner:
    """Its methods raise UnlearnableError if the samples do not have the form that they expect."""

    def __init__(self, probes: Probes, turns: Turns, splitter: Splitter) -> None:
        self._probes = probes
        self._turns = turns
        self._splitter = splitter
        self._written: dict[str, str] = {}

    def written(self, calls: list[NamedCall], text: str = "") -> str:
        """What the model writes to make these calls. It is "" if the template refuses them."""
        sample = repr((calls, text))
        if sample not in self._written:
            self._written[sample] = self._turns.answer_in(self._probes.turn(text, calls=calls))
        return self._written[sample]

    def json_format(self) -> ToolCallFormat:
        """For arguments that are one JSON object."""
        arguments = _JSON_ARGUMENTS.search(self.written(ONE_CALL))
        if not arguments:
            raise UnlearnableError("the arguments are not a JSON object")
        _, after_name, end = self._cut(ONE_CALL, FIRST_NAME, arguments[0])
        two_calls = cut(self.written(TWO_CALLS), arguments[0], SECOND_NAME)
        between = two_calls[1] if two_calls else None
        return self._format("learned_json", after_name, between, end)

    def key_value_format(self) -> ToolCallFormat:
        """For arguments that are written one by one, in tags or as in Python."""
        _, before_key, _, after_value = self._cut(ONE_CALL, FIRST_NAME, FIRST_KEY, VALUE)
        _, without_arguments = self._cut([(FIRST_NAME, {})], FIRST_NAME)
        after_name = self._splitter.common_start(before_key, without_arguments)
        pairs = self._pairs(key_opener=before_key.removeprefix(after_name).lstrip())

        string_closer = self._around(VALUE).close
        after_arguments = after_value.removeprefix(string_closer)
        close = self._splitter.pieces(after_arguments.lstrip())[:1]
        if not close:
            raise UnlearnableError("nothing marks the end of the arguments")
        space, _, end = after_arguments.partition(close[0])
        between = None
        if two_calls := cut(self.written(TWO_CALLS), VALUE + string_closer, SECOND_NAME):
            between = two_calls[1].partition(close[0])[2]
        name = "learned_tags" if pairs.around_string else "learned_python"
        call_format = self._format(name, after_name, between, end)
        return replace(call_format, key_values=replace(pairs, close=space + close[0]))

    def _pairs(self, key_opener: str) -> KeyValueFormat:
        string = self._around(VALUE)
        number = self._around(_NUMBER)
        # Whitespace after the key stays with the value, where it has to be exact.
        key_closer = self._splitter.common_start(string.open, number.open).rstrip()
        if not key_closer or not string.close:
            raise UnlearnableError("nothing marks the end of a key or of a string")

        def after_key(around: Delimiters) -> Delimiters:
            return around._replace(open=around.open.removeprefix(key_closer))

        two_arguments = [(FIRST_NAME, {FIRST_KEY: VALUE, SECOND_KEY: VALUE})]
        _, between_pairs, _ = self._cut(two_arguments, VALUE + string.close, SECOND_KEY)
        json_opener = re.sub("number|integer", TYPE, after_key(number).open)
        pairs = KeyValueFormat(
            around_key=Delimiters(key_opener, key_closer),
            around_string=after_key(string),
            around_json=Delimiters(json_opener, number.close),
            separator=between_pairs.removesuffix(key_opener),
            close="",
            nested=self._nested_style(),
        )
        if string.close in ("'", '"'):
            return replace(pairs, around_string=None, around_json=NO_DELIMITERS, nested="python")
        special = self._around(SPECIAL_VALUE)
        if special != string:
            return replace(pairs, around_special_string=after_key(special))
        return pairs

    def _around(self, value: Any) -> Delimiters:
        """All that stands between a key and this value, and what closes the value."""
        calls = [(FIRST_NAME, {FIRST_KEY: value, SECOND_KEY: value})]
        text = str(value)
        _, opener, before_next, _, after_last = self._cut(calls, FIRST_KEY, text, SECOND_KEY, text)
        return Delimiters(opener, self._splitter.common_start(before_next, after_last).rstrip())

    def _nested_style(self) -> Literal["json", "python", "pairs"]:
        written = self.written([(FIRST_NAME, {FIRST_KEY: [VALUE], SECOND_KEY: {"a": VALUE}})])
        if f"'{VALUE}'" in written:
            return "python"
        return "json" if f'"{VALUE}"' in written else "pairs"

    def _format(self, name: str, after_name: str, between: str | None, end: str) -> ToolCallFormat:
        if len(end) > _LONGEST_END:
            raise UnlearnableError("a long text follows the calls")
        triggers: dict[str, str] = {}
        start_triggers: dict[str, str] = {}
        for opening in self._openings():
            trigger = self._trigger_of(opening)
            has_marker = _START_OF_MARKUP.match(trigger) or self._splitter.markers(trigger)
            kind = triggers if has_marker else start_triggers
            kind.setdefault(trigger, opening.removeprefix(trigger))
        return ToolCallFormat(
            name=name,
            triggers=triggers,
            start_triggers=start_triggers,
            after_name=_with_slots(after_name),
            between=None if between is None else _with_slots(between),
            end=_with_slots(end),
        )

    def _openings(self) -> list[str]:
        """What stands before the first name. Text or reasoning before the call can change that."""
        alone = self._cut(ONE_CALL, FIRST_NAME)[:1]
        after_text = cut(self.written(ONE_CALL, TEXT), TEXT, FIRST_NAME)[1:2]
        openings = [*alone, *after_text, *self._turns.after_reasoning]
        return [_with_slots(without_start(each, self._turns.answer_closer)) for each in openings]

    def _trigger_of(self, opening: str) -> str:
        """The shortest start of a call's opening that a plain answer never has."""
        fixed = fixed_start(opening)
        if not self._splitter.first_marker(fixed):
            return fixed
        shared = self._splitter.common_start(fixed, self._turns.after_answer)
        rest = fixed.removeprefix(shared)
        next_marker = self._splitter.first_marker(rest)
        if not next_marker:
            return fixed
        return shared + rest.partition(next_marker)[0] + next_marker

    def _cut(self, calls: list[NamedCall], *words: str) -> list[str]:
        parts = cut(self.written(calls), *words)
        if not parts:
            raise UnlearnableError("a call's name, keys and values are not all written, in order")
        return parts


def _with_slots(text: str) -> str:
    """Puts slots in place of what differs from call to call."""
    for call_id in CALL_IDS:
        text = text.replace(call_id, CALL_ID)
    return _SMALL_NUMBER.sub(INDEX, text.replace(FIRST_NAME, NAME))
