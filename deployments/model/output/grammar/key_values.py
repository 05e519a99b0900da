"""Writes the grammar of arguments that are written as pairs, and of the values in them."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.argument_types import UNLISTED_ARGUMENT, ValueTypes
from deployments.model.output.formats import KeyValueFormat
from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.custom_input import input_schema, raw_input
from deployments.model.output.grammar.lexemes import (
    MARKUP_SPACE,
    OPTIONAL_JSON_SPACE,
    Rules,
    any_of,
    literal,
    loose_pattern,
    loosely_spaced,
)
from deployments.model.output.grammar.members import MemberSyntax, members_in_any_order
from deployments.model.output.grammar.strings import (
    quoted_pattern,
    quoted_spellings,
    quoted_text,
    raw_text,
)
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    advanced_keywords,
    allows_extra_arguments,
    enum_values,
    keywords_of,
    properties_of,
    required_of,
)
from deployments.model.output.sets import SET_MARK
from deployments.model.output.string_rules import StringRules, restricts_only_text

# A value that a schema describes at a greater depth is written as JSON, in every format.
_MAX_OWN_DEPTH = 5
_MAX_COUNTED_ITEMS = 10_000
_ANY_VALUE = "any_value"
_UNLISTED_KEY = r"[\w$@.\/-]+(?: [\w$@.\/-]+)*"
_PLAIN_LIST_KEYWORDS = {"type", "items", "minItems", "maxItems", SET_MARK}
_WORDS_OF_TYPE: dict[str, list[bool | None]] = {"null": [None], "boolean": [True, False]}


def unenforceable_keywords(schema: Schema) -> list[str]:
    """The keywords of an object that a list of pairs cannot express."""
    return [keyword for keyword in advanced_keywords(schema) if keyword != "additionalProperties"]


class KeyValueGrammar:
    """Its methods return Lark expressions. A value's `depth` is 0 if it is an argument."""

    def __init__(
        self,
        pairs: KeyValueFormat,
        document: SchemaDocument,
        rules: Rules,
        json_grammar: Callable[[Any], str],
    ) -> None:
        self._pairs = pairs
        self._document = document
        self._rules = rules
        self._json_grammar = json_grammar

    def arguments(self, schema: Schema) -> str:
        """Matches the arguments of a plain object's schema, and the text that closes them."""
        if self._pairs.shows_types:
            members = self._own_members(schema, partial(self._marked_value, depth=0), {})
        else:
            members = self._own_members(schema, self._unmarked_value, UNLISTED_ARGUMENT)
        return f"{members} {loosely_spaced(self._pairs.close, before=MARKUP_SPACE)}"

    def custom_arguments(self, tool: Tool) -> str:
        """Likewise for a custom tool, whose one string must follow the tool's grammar."""
        members = self._own_members(self._document.root, lambda _: self._custom_input(tool), {})
        return f"{members} {loosely_spaced(self._pairs.close, before=MARKUP_SPACE)}"

    def _custom_input(self, tool: Tool) -> str:
        plain = self._pairs.around_string
        special = self._pairs.around_special_string
        if plain is None:
            # llguidance escapes patterns only for JSON, whose strings are Python's too.
            return self._json_grammar(input_schema(tool))
        if special is None:
            return raw_input(tool, plain, self._rules)
        as_plain = raw_input(tool, plain, self._rules, special.open.removeprefix(plain.open))
        return f"{raw_input(tool, special, self._rules)} | {as_plain}"

    def _own_members(self, schema: Schema, value: Callable[[Any], str], unlisted: Schema) -> str:
        around = self._pairs.around_key

        def key_pattern(names: list[str]) -> str:
            key = any_of(names) if names else _UNLISTED_KEY
            return MARKUP_SPACE + loose_pattern(around.open) + key + loose_pattern(around.close)

        syntax = MemberSyntax(loose_pattern(self._pairs.separator.strip()), key_pattern, value)
        return self._members(self._without_unspellable_keys(schema), syntax, unlisted)

    def _without_unspellable_keys(self, schema: Schema) -> Schema:
        properties = properties_of(schema)
        unspellable = [name for name in properties if not self._pairs.can_spell(name)]
        if not unspellable:
            return schema
        if needed := set(unspellable).intersection(required_of(schema)):
            raise GrammarError(f"this model's tool format cannot write the key {min(needed)!r}")
        return schema | {"properties": properties | dict.fromkeys(unspellable, False)}

    def _members(self, schema: Schema, syntax: MemberSyntax, unlisted: Schema) -> str:
        """`unlisted` is the schema of an extra member, unless the object has one for those."""
        extra_values = None
        # A strict tool that lists properties gets only those, even if it allows more.
        if allows_extra_arguments(schema) and not (self._document.strict and properties_of(schema)):
            stated = schema.get("additionalProperties")
            extra_values = stated if isinstance(stated, dict) else unlisted
        return members_in_any_order(schema, syntax, self._rules, extra_values)

    def _unmarked_value(self, schema: Any) -> str:
        """Matches a value in a format where only the schema tells text from JSON, as in Qwen's."""
        types = ValueTypes(self._document, schema)
        spellings = self._strings(types, never_starts_with=types.container_openers)
        if types.has_free_text or types.is_text_or_null:
            spellings += self._others_beside_text(types)
        else:
            spellings.append(self._delimited(types.others, depth=0))
        return " | ".join(spellings)

    def _others_beside_text(self, types: ValueTypes) -> list[str]:
        """Matches what is not a string, in a value whose first character may also start a text."""
        around = self._pairs.around_json
        opener = literal(around.open)
        spellings = []
        if types.containers:
            value = self._other_values(types.containers, depth=0)
            spellings.append(f"{opener} {value} {loosely_spaced(around.close)}")
        if any(each.allow_any_text for each in types.strings):
            # Such text can already spell every number, boolean and null.
            return spellings
        values = _word_values(types.others)
        if words := [*map(json.dumps, values), *map(repr, values)]:
            spellings.append(raw_text(StringRules(words), around, self._rules))
        if types.numbers:
            value = self._other_values(types.numbers, depth=0)
            spellings.append(f"{opener} {value} {literal(around.close)}")
        return spellings

    def _marked_value(self, schema: Any, depth: int) -> str:
        """Matches a value in a format whose delimiters show the type, as in Gemma's."""
        types = ValueTypes(self._document, schema, quoted=self._pairs.around_string is None)
        spellings = self._strings(types)
        if types.others:
            spellings.append(self._delimited(types.others, depth))
        return " | ".join(spellings)

    def _delimited(self, alternatives: list[Schema], depth: int) -> str:
        opener, closer = map(loosely_spaced, self._pairs.around_json)
        return f"{opener} {self._other_values(alternatives, depth)} {closer}"

    def _strings(self, types: ValueTypes, never_starts_with: list[str] | None = None) -> list[str]:
        plain = self._pairs.around_string
        special = self._pairs.around_special_string
        if plain is None:
            return self._quoted_strings(types)
        starts = list(never_starts_with or ())
        spellings = []
        if special:
            starts.append(special.open.removeprefix(plain.open))
            spellings = [raw_text(each, special, self._rules) for each in types.strings]
        return spellings + [raw_text(each, plain, self._rules, starts) for each in types.strings]

    def _quoted_strings(self, types: ValueTypes) -> list[str]:
        careless = self._pairs.careless_quotes
        return [quoted_text(each, self._rules, careless=careless) for each in types.strings]

    def _other_values(self, alternatives: list[Schema], depth: int) -> str:
        """Matches all but plain strings. JSON serves where the format's syntax cannot enforce."""
        # Chat templates print `None`, `True` and `False` as Python does.
        spellings = [literal(repr(value)) for value in _word_values(alternatives)]
        as_json = []
        for schema in alternatives:
            if own := self._container(schema, depth):
                spellings.append(own)
            else:
                as_json.append(schema)
        if as_json:
            union = as_json[0] if len(as_json) == 1 else {"anyOf": as_json}
            spellings.append(self._rules.name_for(self._json_grammar(union)))
        return f"({' | '.join(spellings)})"

    def _container(self, schema: Schema, depth: int) -> str | None:
        """Matches a plain list or object in the format's own syntax, if it has one."""
        if self._pairs.nested == "json" or depth >= _MAX_OWN_DEPTH:
            return None
        inner_value = partial(self._inner_value, depth=depth + 1)
        if _is_plain_list(schema):
            item = self._rules.name_for(inner_value(schema.get("items", {})))
            return _list_of(item, schema.get("minItems", 0), schema.get("maxItems"))
        if schema.get("type") != "object" or unenforceable_keywords(schema):
            return None
        if self._pairs.nested == "pairs":
            if not all(map(self._reads_without_schema, properties_of(schema))):
                return None
            members = self._own_members(schema, inner_value, unlisted={})
        else:
            members = self._members(schema, MemberSyntax(",", _python_key, inner_value), {})
        return f'"{{" {members} /{OPTIONAL_JSON_SPACE}\\}}/'

    def _reads_without_schema(self, key: str) -> bool:
        """The parser does not know the keys of a nested object, so each must show where it ends."""
        has_markup = self._pairs.around_key.close in key or key.startswith(('"', "}"))
        return self._pairs.can_spell(key) and not has_markup

    def _inner_value(self, schema: Any, depth: int) -> str:
        """Matches a value within a list or an object."""
        if keywords_of(self._document.resolve(schema)):
            return self._described_inner_value(schema, depth)
        # This rule refers to itself, so that a value without a schema may have any depth.
        if self._rules.claim(_ANY_VALUE):
            self._rules.define(_ANY_VALUE, self._described_inner_value({}, depth=0))
        return _ANY_VALUE

    def _described_inner_value(self, schema: Any, depth: int) -> str:
        if self._pairs.nested == "pairs":
            return self._marked_value(schema, depth)
        types = ValueTypes(self._document, schema, quoted=True)
        spellings = self._quoted_strings(types)
        if types.others:
            spellings.append(self._other_values(types.others, depth))
        return " | ".join(spellings)


def _python_key(names: list[str]) -> str:
    spellings = [spelling for name in names for spelling in quoted_spellings(name)]
    key = any_of(spellings) if names else quoted_pattern()
    return f"{OPTIONAL_JSON_SPACE}{key}: ?"


def _is_plain_list(schema: Schema) -> bool:
    if schema.get("type") != "array" or not keywords_of(schema) <= _PLAIN_LIST_KEYWORDS:
        return False
    least = schema.get("minItems", 0)
    most = schema.get("maxItems", _MAX_COUNTED_ITEMS)
    are_counts = type(least) is int and type(most) is int
    return are_counts and 0 <= least <= most and 0 < most <= _MAX_COUNTED_ITEMS


def _list_of(item: str, least: int, most: int | None) -> str:
    further = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
    items = item if most == 1 else f"{item} (/, ?/ {item}){further}"
    return f'"[" {items} "]"' if least else f'"[" ({items})? "]"'


def _word_values(alternatives: list[Schema]) -> list[bool | None]:
    """Which of null, true and false the alternatives allow."""
    values = []
    for schema in alternatives:
        if restricts_only_text(schema, beside={"type", "enum"}):
            of_type = _WORDS_OF_TYPE.get(str(schema.get("type")), [])
            values += [each for each in of_type if each in (enum_values(schema) or of_type)]
    return values
