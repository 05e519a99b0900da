"""Writes constraints and tool calls as llguidance's Lark grammars."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from deployments.generation import Constraint, Tool
from deployments.model.grammar.trial import GrammarError
from deployments.model.markup.calls import parameters_of
from deployments.model.markup.syntax import CallSyntax, Tagged, alternatives, is_unescaped, takes_null

# Enough to indent, but a small model cannot fill its reply with it.
_JSON_SPACE = r" |\n[ \t]{0,24}"
_MARKUP_SPACE = r"[ \n]{0,4}"
_COMPOSITION = {"$ref", "allOf", "anyOf", "oneOf", "patternProperties", "minProperties"}


def constraint_rule(constraint: Constraint) -> str:
    """For any kind but `grammar`."""
    if constraint.kind == "json_schema":
        return _json(constraint.value, lenient=False)
    if constraint.kind == "choice":
        return " | ".join(map(_literal, constraint.value))
    return f"/{_between_slashes(constraint.value)}/" if constraint.value else '""'


def calls_grammar(syntax: CallSyntax, tools: Sequence[Tool], parallel: bool, answer: Constraint | None = None) -> str:
    """Matches calls of the tools, or else the answer."""
    if answer is None:
        return "start: calls\n" + _call_rules(syntax, tools, parallel)
    rules = _unmarked_call_rules if syntax.only_at_start else _call_rules
    return f"start: calls | answer\nanswer: {constraint_rule(answer)}\n{rules(syntax, tools, parallel)}"


def _unmarked_call_rules(syntax: CallSyntax, tools: Sequence[Tool], parallel: bool) -> str:
    """Calls that begin as a JSON answer does must be lexed as JSON too, or the longer match would always win."""
    key = syntax.after_name.split('"')[2]
    options = (
        {
            "type": "object",
            "properties": {"name": {"const": tool.name}, key: {"$ref": "#/$defs/tool"}},
            "required": ["name", key],
            "additionalProperties": False,
            "$defs": {"tool": _moved(_arguments_schema(tool))},
        }
        for tool in tools
    )
    call = " | ".join(_json(schema, not tool.strict) for schema, tool in zip(options, tools, strict=True))
    return f"calls: call {'(/; ?/ call)*' if parallel else ''}\ncall: {call}"


def _call_rules(syntax: CallSyntax, tools: Sequence[Tool], parallel: bool) -> str:
    openings = " | ".join(_flexible(trigger + lead) for trigger, lead in syntax.openings.items())
    more = f"({_flexible(syntax.between)} call)*" if parallel else ""
    # With space allowed at the end, a line break after a call does not commit the model to another.
    rules = [
        f"calls: ({openings}) call {more} ({_flexible(syntax.end, after=_MARKUP_SPACE)}){'' if syntax.end else '?'}",
        "call: " + " | ".join(f"call_{index}" for index in range(len(tools))),
    ]
    for index, tool in enumerate(tools):
        arguments = _tagged(syntax.tagged, tool) if syntax.tagged else _json(_arguments_schema(tool), not tool.strict)
        rules.append(f"call_{index}: {_flexible(tool.name + syntax.after_name)} {arguments}")
    if tags := syntax.tagged:
        rules.append(f"bare_text[lazy]: /(?s:.*){_escaped(tags.around_string[1].strip())}/")
    return "\n".join(rules)


def _arguments_schema(tool: Tool) -> dict[str, Any]:
    """An object, with no arguments but those that the tool names."""
    schema = tool.parameters | {"type": "object"}
    if "properties" in schema and _COMPOSITION.isdisjoint(schema) and set(_required(tool)) <= set(parameters_of(tool)):
        return {"additionalProperties": False} | schema
    return schema


def _tagged(tags: Tagged, tool: Tool) -> str:
    schemas, required = parameters_of(tool), _required(tool)
    unenforced = sorted(tool.parameters.keys() & (_COMPOSITION | {"maxProperties", "not", "if", "dependentRequired"}))
    if tool.strict and (unenforced or not set(required) <= set(schemas)):
        raise GrammarError(
            f"this model's tool format cannot enforce {(unenforced or ['required'])[0]} at the top level"
        )
    # One that is only whitespace is optional, so one before the first argument does no harm.
    separator, close = tags.separator.strip(), _flexible(tags.close, before=_MARKUP_SPACE)

    def key(pattern: str, first: bool) -> str:
        return f"/{_MARKUP_SPACE if first else _escaped(separator) + _MARKUP_SPACE}{pattern}/"

    if "properties" not in tool.parameters:
        name = _escaped(tags.key_open) + r"[\w.-]+" + _escaped(tags.key_close)
        value = _tagged_value(tags, tool, "", {"type": "string"})
        return f"({key(name, True)} {value} ({key(name, False)} {value})*)? {close}"
    arguments = [
        (_escaped(tags.key_open + name + tags.key_close), _tagged_value(tags, tool, name, schema), name in required)
        for name, schema in schemas.items()
    ]
    later = [f"({key(name, False)} {value}){'' if needed else '?'}" for name, value, needed in arguments]
    if not separator:
        return " ".join([*later, close])
    starts = []  # one for each argument that can be the first, as that has no separator
    for index, (name, value, needed) in enumerate(arguments):
        starts.append(" ".join([key(name, True), value, *later[index + 1 :]]))
        if needed:
            return f"({' | '.join(starts)}) {close}"
    return f"({' | '.join(starts)})? {close}" if starts else close


def _tagged_value(tags: Tagged, tool: Tool, name: str, schema: Any) -> str:
    if not is_unescaped(schema):
        pointer = quote(name.replace("~", "~0").replace("/", "~1"))
        alone = {"$ref": f"#/$defs/tool/properties/{pointer}", "$defs": {"tool": _moved(tool.parameters)}}
        opener, closer = (_flexible(text) if text else "" for text in tags.around_json)
        return f"{opener} {_json(alone, not tool.strict)} {closer}"
    opener, closer = tags.around_string
    texts = [option.get("enum") for option in alternatives(schema) if option["type"] == "string"]
    if listed := all(isinstance(choices, list) for choices in texts):
        options = [
            _literal(opener + text + closer) for choices in texts for text in choices or () if isinstance(text, str)
        ]
    else:
        options = [f"{_literal(opener)} bare_text"]
    if takes_null(schema) and (opener.strip() or listed):  # or else bare text spells it
        options.append(_literal("null".join(tags.around_json)))
    return f"({' | '.join(options)})"


def _moved(node: Any) -> Any:
    """A schema whose local references still hold once it lies at $defs/tool."""
    if isinstance(node, list):
        return list(map(_moved, node))
    if not isinstance(node, dict):
        return node
    moved = {key: _moved(value) for key, value in node.items() if key != "$id" or not isinstance(value, str)}
    if isinstance(reference := node.get("$ref"), str) and reference.partition("/")[0] == "#":
        moved["$ref"] = "#/$defs/tool" + reference[1:]
    return moved


def _required(tool: Tool) -> list[str]:
    names = tool.parameters.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _json(schema: dict[str, Any], lenient: bool) -> str:
    options = {"whitespace_pattern": _JSON_SPACE, "lenient": lenient, "coerce_one_of": lenient}
    return "%json " + json.dumps(schema | {"x-guidance": options})


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _flexible(text: str, before: str = "", after: str = "") -> str:
    words = re.split(r"[ \n]+", text)
    return f"/{before}{_MARKUP_SPACE.join(map(_escaped, words))}{after}/"


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def _between_slashes(regex: str) -> str:
    replacements = {"/": "\\/", "\n": "\\n", "\r": "\\r", "\\\n": "\\n"}
    return re.sub(r"\\.|[/\n\r]", lambda match: replacements.get(match[0], match[0]), regex, flags=re.DOTALL)
