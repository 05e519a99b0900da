"""Writes constraints and tool calls as llguidance's Lark grammars."""

from collections.abc import Sequence
from typing import Any

from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.grammar.arguments import Arguments
from deployments.model.output.grammar.lexemes import (
    MARKUP_SPACE,
    flexible,
    json_value,
    literal,
    regex,
)
from deployments.model.output.markup.syntax import CallSyntax


def write_grammar(
    answer: Constraint | None,
    syntax: CallSyntax,
    tools: Sequence[Tool],
    parallel: bool,
    leading_space: bool = False,
) -> str:
    """Matches the answer or calls of the tools, with `leading_space` perhaps after a space."""
    rules: list[str] = []
    options = [_answer(answer)] if answer else []
    if tools:
        options.append(
            (_calls_as_json if answer and syntax.only_at_start else _calls)(
                syntax, tools, parallel, rules
            )
        )
    start = 'start: " "? reply' if leading_space else "start: reply"
    named = [f"reply_{index}: {option}" for index, option in enumerate(options)]
    return "\n".join(
        [start, "reply: " + " | ".join(rule.partition(":")[0] for rule in named), *named, *rules]
    )


def _answer(constraint: Constraint) -> str:
    if constraint.kind == "json_schema":
        return json_value(constraint.value, lenient=False)
    return (
        " | ".join(map(literal, constraint.value))
        if constraint.kind == "choice"
        else regex(constraint.value)
    )


def _calls(syntax: CallSyntax, tools: Sequence[Tool], parallel: bool, rules: list[str]) -> str:
    calls = []
    for tool in tools:
        arguments = Arguments(tool, rules)
        written = arguments.as_tagged(syntax.tagged) if syntax.tagged else arguments.as_json()
        calls.append(f"{flexible(tool.name + syntax.after_name)} {written}")
    rules.append("call: " + "\n | ".join(calls))
    openings = " | ".join(flexible(trigger + lead) for trigger, lead in syntax.openings.items())
    more = f"({flexible(syntax.between)} call)*" if parallel else ""
    # With space allowed at the end, a line break after a call does not commit the model to another.
    return f"({openings}) call {more} ({flexible(syntax.end, after=MARKUP_SPACE)}){'' if syntax.end else '?'}"


def _calls_as_json(
    syntax: CallSyntax, tools: Sequence[Tool], parallel: bool, rules: list[str]
) -> str:
    """Calls that begin as a JSON answer does must be lexed as JSON too, or the longer match would always win."""
    key = syntax.after_name.split('"')[2]

    def call(tool: Tool) -> str:
        def around(arguments: dict[str, Any]) -> dict[str, Any]:
            properties = {"name": {"const": tool.name}, key: arguments}
            return {
                "type": "object",
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            }

        return Arguments(tool, rules).within_json(around)

    rules.append("call: " + "\n | ".join(map(call, tools)))
    return "call (/; ?/ call)*" if parallel else "call"
