"""Writes the grammar of one tool's arguments.

Arguments may come in any order, because chat templates and models disagree about the order.
llguidance's JSON grammar fixes the order, so this module writes the list of arguments itself.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.formats import KeyValueFormat
from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.lexemes import (
    MARKUP_SPACE,
    OPTIONAL_JSON_SPACE,
    Rules,
    escaped,
    literal,
    loosely_spaced,
)
from deployments.model.output.grammar.wide_objects import WideSchemaGrammar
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

# A rule's parameter in llguidance has 64 bits, and one bit records each argument already written.
_MAX_TRACKED_ARGUMENTS = 64
_MAX_UNTRACKED_SCHEMAS = 256
# Values that are nested deeper than this are written as JSON, even in a recursive format.
_MAX_RECURSIVE_DEPTH = 4
_ALL_TYPES = ["string", "number", "boolean", "null", "array", "object"]


class ArgumentsGrammar:
    """Writes Lark expressions for a tool's arguments, and adds the rules they need to `rules`."""

    def __init__(self, tool: Tool, rules: Rules) -> None:
        self._tool = tool
        self._document = SchemaDocument(tool.parameters, strict=tool.strict)
        self._rules = rules
        self._wide = WideSchemaGrammar(self._document, rules)

    def as_json(self) -> str:
        """Matches arguments such as `{"city": "Oslo", "days": 3}`."""
        root = self._document.root
        is_plain = not advanced_keywords(root) and not allows_extra_arguments(root)
        if not is_plain or not 1 < len(properties_of(root)) <= _MAX_TRACKED_ARGUMENTS:
            return self._json(self._object_schema())

        def key_pattern(names: list[str]) -> str:
            quoted = _any_of([json.dumps(name, ensure_ascii=False) for name in names])
            return f"{OPTIONAL_JSON_SPACE}{quoted}:{OPTIONAL_JSON_SPACE}"

        pairs = self._pairs_in_any_order(root, ",", key_pattern, self._json)
        return f'"{{" {pairs} /{OPTIONAL_JSON_SPACE}\\}}/'

    def as_json_call(self, arguments_key: str) -> str:
        """Matches a whole call as one JSON value: `{"name": "weather", "parameters": {...}}`."""
        properties = {"name": {"const": self._tool.name}, arguments_key: self._object_schema()}
        call = {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
        return self._json(call)

    def as_key_values(self, pairs: KeyValueFormat) -> str:
        """Matches arguments such as `city:<|"|>Oslo<|"|>,days:3}`."""
        root = self._document.root
        unenforceable = advanced_keywords(root)
        if len(properties_of(root)) > _MAX_TRACKED_ARGUMENTS:
            unenforceable.append(f"more than {_MAX_TRACKED_ARGUMENTS} properties")
        if self._tool.strict and unenforceable:
            raise GrammarError(
                f"this model's tool format cannot enforce {unenforceable[0]} at the top level"
            )
        return self._key_values(pairs, root, depth=0)

    def _object_schema(self) -> Schema:
        """The tool's schema, with what is implied for a tool's arguments spelled out."""
        schema = self._document.root | {"type": "object"}
        if not allows_extra_arguments(self._document.root):
            schema["additionalProperties"] = False
        return schema

    def _key_values(self, pairs: KeyValueFormat, schema: Schema, depth: int) -> str:
        """Matches an object's pairs, and the text that closes them."""

        def key_pattern(names: list[str]) -> str:
            key = _any_of(names) if names else r"[\w.-]+"
            around = pairs.around_key
            return MARKUP_SPACE + escaped(around.open) + key + escaped(around.close)

        def value_grammar(value_schema: Any) -> str:
            if pairs.recursive:
                return self._recursive_value(pairs, value_schema, depth + 1)
            return self._text_or_json_value(pairs, value_schema)

        separator = escaped(pairs.separator.strip())
        written = self._pairs_in_any_order(schema, separator, key_pattern, value_grammar)
        return f"{written} {loosely_spaced(pairs.close, before=MARKUP_SPACE)}"

    def _pairs_in_any_order(
        self,
        schema: Schema,
        separator: str,
        key_pattern: Callable[[list[str]], str],
        value_grammar: Callable[[Any], str],
    ) -> str:
        """Matches every required property once, and every optional one at most once.

        `key_pattern` gives a regex for the keys of some properties, or for any key if given none.
        For a required `a` and an optional `b`, the rule for the pairs after the first is:

            more::_ : "" %if is_ones([0:1])
                    | /,a:/ value_a more::set_bit(0) %if bit_clear(0)
                    | /,b:/ value_b more::set_bit(1) %if bit_clear(1)

        The parameter after `::` has a bit for each property written. Required properties get the
        lowest bits, and the list can end once those are all set.
        """
        properties = properties_of(schema)
        required = [name for name in required_of(schema) if name in properties]
        required = required[:_MAX_TRACKED_ARGUMENTS]
        names = required + [name for name in properties if name not in required]
        values = [self._rules.name_for(value_grammar(properties[name])) for name in names]

        extra_pair = None
        # An extra key could repeat a listed name and so evade the schema of a strict tool.
        if allows_extra_arguments(schema) and not (self._tool.strict and names):
            extra_value = self._rules.name_for(value_grammar({"type": "string"}))
            extra_pair = f"{key_pattern([])}/ {extra_value}"
        if not names:
            return f"(/{extra_pair} (/{separator}{extra_pair})*)?" if extra_pair else ""

        groups = _grouped_by_bit(names, values)
        first_rule = self._rules.new_name("members")
        more_rule = f"{first_rule}_more"
        end = f'"" %if is_ones([0:{len(required)}])' if required else '""'
        for rule, before_key in ((first_rule, ""), (more_rule, separator)):
            alternatives = [end]
            for bit, (group, value) in enumerate(groups):
                key = f"/{before_key}{key_pattern(group)}/"
                alternatives.append(f"{key} {value} {more_rule}::{_only_once(bit)}")
            if extra_pair:
                alternatives.append(f"/{before_key}{extra_pair} {more_rule}::_")
            self._rules.define(f"{rule}::_ ", *alternatives)
        return f"{first_rule}::0x0"

    def _text_or_json_value(self, pairs: KeyValueFormat, schema: Any) -> str:
        """Matches a value in a format where only the schema tells text from JSON, as in Qwen's."""
        alternatives = self._document.alternatives(schema)
        opener, closer = pairs.around_json
        if not self._document.is_raw_text(schema):
            spellings = [self._rules.name_for(self._json(schema)), *_python_words(alternatives)]
            return f"{loosely_spaced(opener)} ({' | '.join(spellings)}) {loosely_spaced(closer)}"
        strings = [each for each in alternatives if each["type"] == "string"]
        spellings = [self._raw_text(pairs, each) for each in strings]
        # A string that is not an enum can already spell the words for null.
        only_enums = all(enum_values(each) is not None for each in strings)
        if only_enums and self._document.allows_null(schema):
            spellings += [literal(opener + word + closer) for word in ("null", "None")]
        return " | ".join(spellings)

    def _recursive_value(self, pairs: KeyValueFormat, schema: Any, depth: int) -> str:
        """Matches a value such as `[{city:<|"|>Oslo<|"|>}]`, as Gemma writes them."""
        if depth < _MAX_RECURSIVE_DEPTH:
            alternatives = self._document.alternatives(schema)
        else:
            alternatives = [schema]
        return " | ".join(self._recursive_alternative(pairs, each, depth) for each in alternatives)

    def _recursive_alternative(self, pairs: KeyValueFormat, schema: Any, depth: int) -> str:
        """Falls back to JSON wherever the format's own syntax cannot enforce the schema."""
        schema = self._document.resolve(schema)
        if self._document.is_plain_string(schema):
            return self._raw_text(pairs, schema)
        if depth < _MAX_RECURSIVE_DEPTH:
            keywords = keywords_of(schema)
            if not keywords:
                return self._recursive_value(pairs, {"type": _ALL_TYPES}, depth)
            if schema.get("type") == "array" and keywords <= {"type", "items"}:
                item_grammar = self._recursive_value(pairs, schema.get("items", {}), depth + 1)
                item = self._rules.name_for(item_grammar)
                return f'"[" ({item} (/, ?/ {item})*)? "]"'
            if schema.get("type") == "object" and not advanced_keywords(schema):
                return '"{" ' + self._key_values(pairs, schema, depth)
        return self._rules.name_for(self._json(schema))

    def _raw_text(self, pairs: KeyValueFormat, schema: Schema) -> str:
        """Matches an unescaped string with its delimiters, such as `<|"|>Oslo<|"|>`."""
        delimiters = pairs.around_string
        values = enum_values(schema)
        if values is not None:
            texts = [value for value in values if isinstance(value, str)]
            if not texts:
                raise GrammarError("the enum of a string lists no string")
            return self._rules.one_of(map(delimiters.wrap, texts))

        end = escaped(delimiters.close.strip())
        if "minLength" not in schema and "maxLength" not in schema:
            # A lazy rule stops at the first closing delimiter, and not at the last.
            self._rules.define_once("bare_text[lazy]", f"/(?s:.*){end}/")
            return f"{literal(delimiters.open)} bare_text"

        bounds = f"{schema.get('minLength', 0)},{schema.get('maxLength', '')}"
        if not bounds.replace(",", "").isdecimal():
            raise GrammarError("minLength and maxLength must be whole numbers")
        text_without_end = f"(/(?s:.){{{bounds}}}/ & ~/(?s:.*){end}(?s:.*)/)"
        # llguidance allows `&` and `~` only in a terminal, which is a rule with a name in capitals.
        name = self._rules.new_name("bare")
        self._rules.define(name.upper(), f"{text_without_end} {literal(delimiters.close)}")
        self._rules.define(name, name.upper())
        return f"{literal(delimiters.open)} {name}"

    def _json(self, schema: Any) -> str:
        return self._wide.rule_for(schema) or self._wide.directive_for(schema)


def _any_of(texts: list[str]) -> str:
    return "(?:" + "|".join(map(escaped, texts)) + ")"


def _grouped_by_bit(names: list[str], values: list[str]) -> list[tuple[list[str], str]]:
    """Pairs groups of property names with the rule for their value.

    A property that has a bit is a group alone. The others share a group if they share a rule,
    because llguidance follows one pattern of many names more easily than many patterns.
    """
    pairs = list(zip(names, values, strict=True))
    tracked = [([name], value) for name, value in pairs[:_MAX_TRACKED_ARGUMENTS]]
    untracked: dict[str, list[str]] = defaultdict(list)
    for name, value in pairs[_MAX_TRACKED_ARGUMENTS:]:
        untracked[value].append(name)
    if len(untracked) > _MAX_UNTRACKED_SCHEMAS:
        raise GrammarError(
            f"an object's properties have more than {_MAX_UNTRACKED_SCHEMAS} different schemas, "
            "which this model's tool format cannot enforce"
        )
    return tracked + [(group, value) for value, group in untracked.items()]


def _only_once(bit: int) -> str:
    """The parameter and condition that keep an argument from repeating, if it has a bit."""
    if bit < _MAX_TRACKED_ARGUMENTS:
        return f"set_bit({bit}) %if bit_clear({bit})"
    return "_"


def _python_words(alternatives: list[Schema]) -> list[str]:
    """Matches `None`, `True` and `False` where they fit, since chat templates print them so."""
    words = []
    for schema in alternatives:
        if keywords_of(schema) != {"type"}:
            continue
        if schema["type"] == "null":
            words += ["None"]
        elif schema["type"] == "boolean":
            words += ["True", "False"]
    return [literal(word) for word in words]
