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

from collections.abc import Sequence

from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.grammar.arguments import ArgumentsGrammar
from deployments.model.output.grammar.json_values import json_directive
from deployments.model.output.grammar.lexemes import (
    MARKUP_SPACE,
    Rules,
    loosely_spaced,
    regex,
)
from deployments.model.output.grammar.wide_objects import WideSchemaGrammar
from deployments.model.output.schemas import SchemaDocument


def write_grammar(
    constraint: Constraint | None,
    call_format: ToolCallFormat,
    tools: Sequence[Tool],
    *,
    parallel: bool,
    leading_space: bool = False,
) -> str:
    """Matches either content that obeys the constraint, or calls of the tools.

    `parallel` allows several calls, and `leading_space` allows a space before everything.
    """
    rules = Rules()
    replies = []
    if constraint:
        replies.append(_content(constraint, rules))
    if tools and constraint and call_format.only_at_start:
        replies.append(_calls_as_json_values(call_format, tools, parallel, rules))
    elif tools:
        replies.append(_calls(call_format, tools, parallel, rules))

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
        calls.append(f"{loosely_spaced(tool.name + call_format.after_name)} {arguments}")
    rules.define("call", *calls)

    starts = [loosely_spaced(trigger + prefix) for trigger, prefix in call_format.triggers.items()]
    more_calls = f"({loosely_spaced(call_format.between)} call)*" if parallel else ""
    # Whitespace may follow the last call, or a line break would commit the model to another call.
    end = f"({loosely_spaced(call_format.end, after=MARKUP_SPACE)})"
    if not call_format.end:
        end += "?"
    return f"({' | '.join(starts)}) call {more_calls} {end}"


def _calls_as_json_values(
    call_format: ToolCallFormat, tools: Sequence[Tool], parallel: bool, rules: Rules
) -> str:
    """Matches calls that have no marker, for a reply that may also be JSON content.

    The lexer always prefers the longest match. If a call's `{"name": "` were one lexeme, it would
    beat the `{` of the content, so the call has to be split into the same lexemes as other JSON.
    """
    # In `", "parameters": `, the key stands between the second quote and the third.
    arguments_key = call_format.after_name.split('"')[2]
    calls = [ArgumentsGrammar(tool, rules).as_json_call(arguments_key) for tool in tools]
    rules.define("call", *calls)
    return "call (/; ?/ call)*" if parallel else "call"
