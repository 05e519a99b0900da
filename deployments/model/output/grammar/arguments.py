"""The grammar of one tool's arguments. They may come in any order, as templates and models disagree about it."""

import json
from collections.abc import Callable
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.grammar.lexemes import (
    JSON_SPACE,
    MARKUP_SPACE,
    escaped,
    flexible,
    json_value,
    literal,
)
from deployments.model.output.grammar.trial import GrammarError
from deployments.model.output.markup.schemas import (
    ANNOTATIONS,
    Schema,
    ToolSchema,
    beyond_members,
    properties_of,
    required_of,
    takes_extras,
    values_of,
)
from deployments.model.output.markup.syntax import Tagged

_MOST_MEMBERS = 64  # a rule's parameter has a bit for each
_DEEPEST_NESTING = 4
_WORDS = {"null": ("null", "None"), "boolean": ("true", "false", "True", "False")}


class Arguments:
    def __init__(self, tool: Tool, rules: list[str]) -> None:
        """Adds the rules that it needs to `rules`."""
        self._schema = ToolSchema(tool)
        self._strict = tool.strict
        self._rules = rules

    def as_json(self) -> str:
        root = self._schema.root
        if (
            beyond_members(root)
            or takes_extras(root)
            or not 1 < len(properties_of(root)) <= _MOST_MEMBERS
        ):
            return self.within_json(lambda arguments: arguments)
        space = f"(?:{JSON_SPACE})?"

        def key(name: str | None, first: bool) -> str:
            return f"/{'' if first else ','}{space}{escaped(json.dumps(name, ensure_ascii=False))}:{space}/"

        return f'"{{" {self._members(root, key, self._json)} /{space}\\}}/'

    def within_json(self, around: Callable[[Schema], Schema]) -> str:
        root = self._schema.root
        return self._json(
            around(
                root
                | {"type": "object"}
                | ({} if takes_extras(root) else {"additionalProperties": False})
            )
        )

    def as_tagged(self, tags: Tagged) -> str:
        root = self._schema.root
        too_many = ["properties"] if len(properties_of(root)) > _MOST_MEMBERS else []
        if self._strict and (beyond := beyond_members(root) + too_many):
            raise GrammarError(
                f"this model's tool format cannot enforce {beyond[0]} at the top level"
            )
        return self._tagged_object(tags, root, depth=0)

    def _tagged_object(self, tags: Tagged, schema: Schema, depth: int) -> str:
        def key(name: str | None, first: bool) -> str:
            spelled = (
                escaped(tags.key_open)
                + (r"[\w.-]+" if name is None else escaped(name))
                + escaped(tags.key_close)
            )
            return f"/{'' if first else escaped(tags.separator.strip())}{MARKUP_SPACE}{spelled}/"

        def value(each: Any) -> str:
            return self._nested(tags, each, depth + 1) if tags.nests else self._flat(tags, each)

        return f"{self._members(schema, key, value)} {flexible(tags.close, before=MARKUP_SPACE)}"

    def _members(
        self, schema: Schema, key: Callable[[str | None, bool], str], value: Callable[[Any], str]
    ) -> str:
        """Each at most once, and the required ones without fail. A key of None stands for any name."""
        properties = properties_of(schema)
        required = [name for name in required_of(schema) if name in properties][:_MOST_MEMBERS]
        names = [*required, *(name for name in properties if name not in required)]
        values = [self._rule(value(properties[name])) for name in names]
        extra = (
            self._rule(value({"type": "string"}))
            if takes_extras(schema) and not (self._strict and names)
            else None
        )
        if not names:
            return f"({key(None, True)} {extra} ({key(None, False)} {extra})*)?" if extra else ""
        rule = f"members_{len(self._rules)}"
        for first in (True, False):
            options = [f'"" %if is_ones([0:{len(required)}])' if required else '""']
            for bit, (name, written) in enumerate(zip(names, values, strict=True)):
                once = f"set_bit({bit}) %if bit_clear({bit})" if bit < _MOST_MEMBERS else "_"
                options.append(f"{key(name, first)} {written} {rule}_more::{once}")
            options += [f"{key(None, first)} {extra} {rule}_more::_"] if extra else []
            self._rules.append(f"{rule}{'' if first else '_more'}::_ : " + "\n | ".join(options))
        return f"{rule}::0x0"

    def _flat(self, tags: Tagged, schema: Any) -> str:
        """Only the schema tells text from JSON here. Templates write JSON's words as Python does."""
        options, (opener, closer) = self._schema.options(schema), tags.around_json
        if self._schema.is_bare(schema):
            texts = [self._text(tags, option) for option in options if option["type"] == "string"]
            nulls = [
                literal(opener + word + closer) for word in _WORDS["null"]
            ] * self._schema.takes_null(schema)
            is_free = any(
                option["type"] == "string" and values_of(option) is None for option in options
            )
            return " | ".join(
                texts if is_free else texts + nulls
            )  # free text can spell them already
        plain = (option["type"] for option in options if option.keys() - ANNOTATIONS == {"type"})
        words = [
            literal(word)
            for kind in plain
            if isinstance(kind, str)
            for word in _WORDS.get(kind, ())
            if word[0].isupper()
        ]
        return f"{flexible(opener)} ({' | '.join([self._rule(self._json(schema)), *words])}) {flexible(closer)}"

    def _nested(self, tags: Tagged, schema: Any, depth: int) -> str:
        """Where the format's own syntax cannot be held to the schema, the value is JSON."""
        written = []
        for option in self._schema.options(schema) if depth < _DEEPEST_NESTING else [schema]:
            option = self._schema.resolved(option)
            kind, keywords, nests = (
                option.get("type"),
                option.keys() - ANNOTATIONS,
                depth < _DEEPEST_NESTING,
            )
            if self._schema.is_text(option):
                written.append(self._text(tags, option))
            elif nests and not keywords:
                kinds = ["string", "number", "boolean", "null", "array", "object"]
                written.append(self._nested(tags, {"type": kinds}, depth))
            elif nests and kind == "array" and keywords <= {"type", "items"}:
                item = self._rule(self._nested(tags, option.get("items", {}), depth + 1))
                written.append(f'"[" ({item} (/, ?/ {item})*)? "]"')
            elif nests and kind == "object" and not beyond_members(option):
                written.append(f'"{{" {self._tagged_object(tags, option, depth)}')
            else:
                written.append(self._rule(self._json(option)))
        return " | ".join(written)

    def _text(self, tags: Tagged, option: Schema) -> str:
        opener, closer = tags.around_string
        if (listed := values_of(option)) is not None:
            return " | ".join(
                literal(opener + text + closer) for text in listed if isinstance(text, str)
            )
        end, name = escaped(closer.strip()), "bare_text"
        if "minLength" in option or "maxLength" in option:
            name = f"bare_{len(self._rules)}"
            lengths = f"{option.get('minLength', 0)},{option.get('maxLength', '')}"
            if not lengths.replace(",", "").isdecimal():
                raise GrammarError("minLength and maxLength must be whole numbers")
            self._rules.append(
                f"{name.upper()}: (/(?s:.){{{lengths}}}/ & ~/(?s:.*){end}(?s:.*)/) {literal(closer)}"
            )
            self._rules.append(f"{name}: {name.upper()}")
        elif (rule := f"{name}[lazy]: /(?s:.*){end}/") not in self._rules:
            self._rules.append(rule)
        return f"{literal(opener)} {name}"

    def _json(self, schema: Any) -> str:
        schema = schema if isinstance(schema, dict) else self._schema.resolved(schema)
        if '"$ref"' in json.dumps(schema):
            schema = _moved(schema) | {"$defs": {"tool": _moved(self._schema.tool.parameters)}}
        return json_value(schema, lenient=not self._strict)

    def _rule(self, body: str) -> str:
        self._rules.append(f"value_{len(self._rules)}: {body}")
        return f"value_{len(self._rules) - 1}"


def _moved(node: Any) -> Any:
    """A schema whose local references still hold once the tool's lies at $defs/tool."""
    if isinstance(node, list):
        return list(map(_moved, node))
    if not isinstance(node, dict):
        return node
    moved = {
        key: _moved(value)
        for key, value in node.items()
        if key != "$id" or not isinstance(value, str)
    }
    if isinstance(reference := node.get("$ref"), str) and reference.partition("/")[0] == "#":
        moved["$ref"] = "#/$defs/tool" + reference[1:]
    return moved
