"""Writes a request's constraint and tool calls as a grammar, in llguidance's dialect of Lark.

For a choice of "yes" or "no", or else one call of `weather` in Mistral's format, the grammar is
roughly:

    start: reply
    reply: reply_0 | reply_1
    reply_0: ONE_OF
    reply_1: /[TOOL_CALLS]/ call
    ONE_OF: "yes" | "no"
    call: /weather[ARGS]/ %json {"type": "object", ...}
"""

import re
from collections.abc import Sequence

from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.grammar.arguments import ArgumentsGrammar
from deployments.model.output.grammar.json_values import json_directive
from deployments.model.output.grammar.lexemes import (
    MARKUP_SPACE,
    Rules,
    escaped,
    loosely_spaced,
    regex,
)
from deployments.model.output.grammar.wide_objects import WideSchemaGrammar
from deployments.model.output.schemas import SchemaDocument

_BARE_JSON_CALL = re.compile(r'\{"(\w+)": ?"", ?"(\w+)": ?\}')


def write_grammar(
    constraint: Constraint | None,
    call_format: ToolCallFormat,
    tools: Sequence[Tool],
    *,
    parallel: bool,
    leading_space: bool = False,
    answer_opener: str = "",
) -> str:
    """Matches either content that obeys the constraint, or calls of the tools.

    `parallel` allows several calls, and `leading_space` allows a space before everything.
    `answer_opener` is a marker that the model may write before its content.
    """
    rules = Rules()
    replies = []
    if constraint:
        opener = f"({loosely_spaced(answer_opener)})? " if answer_opener else ""
        replies.append(opener + _content(constraint, rules))
    if tools and constraint and (keys := _keys_of_bare_json(call_format)):
        is_parallel = parallel and call_format.between is not None
        replies.append(_calls_as_json_values(keys, tools, is_parallel, rules))
    elif tools:
        # Beside a constraint, whitespace would commit the model to a call.
        space = "" if constraint else f"/{MARKUP_SPACE}/? "
        replies.append(space + _calls(call_format, tools, parallel, rules))

    names = [f"reply_{index}" for index in range(len(replies))]
    lines = [
        'start: " "? reply' if leading_space else "start: reply",
        "reply: " + " | ".join(names),
        *(f"{name}: {reply}" for name, reply in zip(names, replies, strict=True)),
        *rules.lines,
    ]
    return "\n".join(lines)


def _content(constraint: Constraint, rules: Rules) -> str:
    if constraint.kind == "json_schema":
        schema = constraint.value
        wide = WideSchemaGrammar(SchemaDocument(schema, strict=True), rules)
        return wide.rule_for(schema) or json_directive(schema, strict=True)
    if constraint.kind == "choice":
        return rules.one_of(constraint.value)
    return regex(constraint.value)


def _calls(call_format: ToolCallFormat, tools: Sequence[Tool], parallel: bool, rules: Rules) -> str:
    """Matches the calls with all the markup around them."""
    calls = []
    for tool in tools:
        grammar = ArgumentsGrammar(tool, rules)
        if call_format.key_values:
            arguments = grammar.as_key_values(call_format.key_values)
        else:
            arguments = grammar.as_json()
        name = loosely_spaced(call_format.after_name, before=escaped(tool.name), name=tool.name)
        calls.append(f"{name} {arguments}")
    rules.define("call", *calls)

    starts = [trigger + prefix for trigger, prefix in call_format.all_triggers.items()]
    start = " | ".join(loosely_spaced(each) or '""' for each in starts)
    more_calls = ""
    if parallel and call_format.between is not None:
        more_calls = f"({loosely_spaced(call_format.between, before=MARKUP_SPACE)} call)*"
    # Whitespace may follow the last call, or a line break would commit the model to another call.
    end = f"({loosely_spaced(call_format.end, after=MARKUP_SPACE)})"
    if not call_format.end:
        end += "?"
    return f"({start}) call {more_calls} {end}"


def _keys_of_bare_json(call_format: ToolCallFormat) -> tuple[str, str] | None:
    """The keys of a call's name and of its arguments, if a call is a JSON object with no marker."""
    if call_format.triggers or call_format.key_values:
        return None
    trigger, prefix = next(iter(call_format.start_triggers.items()))
    keys = _BARE_JSON_CALL.fullmatch(trigger + prefix + call_format.after_name + call_format.end)
    return (keys[1], keys[2]) if keys else None


def _calls_as_json_values(
    keys: tuple[str, str], tools: Sequence[Tool], parallel: bool, rules: Rules
) -> str:
    """Matches calls that have no marker, for a reply that may also be JSON content.

    The lexer always prefers the longest match. If a call's `{"name": "` were one lexeme, it would
    beat the `{` of the content, so the call has to be split into the same lexemes as other JSON.
    """
    rules.define("call", *(ArgumentsGrammar(tool, rules).as_json_call(*keys) for tool in tools))
    return "call (/; ?/ call)*" if parallel else "call"
