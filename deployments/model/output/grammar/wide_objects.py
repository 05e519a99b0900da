r"""Writes the grammar of a JSON schema that may have objects with thousands of properties.

llguidance's own grammar for an object tries every property that could come next. With thousands of
them, it takes seconds to compile, and a large part of a second for each token. Here the keys are
arranged as a prefix tree instead, so that only a few are tried at once. The arrays and objects
around a wide object are written here too, and all else is left to llguidance.

For an optional `age`, a required `name` and an optional `note`, the rules are roughly:

    keys::_ : "\"age\"" colon value more::1  %if and(ge(_, 0), le(_, 0))
            | "\"name\"" colon value more::2 %if and(ge(_, 0), le(_, 1))
            | "\"note\"" colon value more::3 %if and(ge(_, 2), le(_, 2))
    more::_ : "," keys::_ %if lt(_, 3)
            | "}"         %if ge(_, 2)

The parameter after `::` is the position, in the schema, of the first property that may come next.
No property that the schema does not list is written, even if the schema would allow one.
"""

import json
import os
from collections import defaultdict
from typing import Any, NamedTuple

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.json_values import json_directive, self_contained
from deployments.model.output.grammar.lexemes import JSON_SPACE, OPTIONAL_JSON_SPACE, Rules, literal
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    advanced_keywords,
    enum_values,
    keywords_of,
    properties_of,
    required_of,
    without_annotations,
)

MAX_PROPERTIES = 10_000

# An object is wide if it has more properties than either of these.
_WIDE_OPTIONAL_PROPERTIES = 500
_WIDE_PROPERTIES = 2000
# A rule with more keys than this is split by the keys' next character.
_KEYS_PER_RULE = 64
_MAX_DEPTH = 16

_SPACE = f"/{JSON_SPACE}/?"


class _Key(NamedTuple):
    """A property of an object, as a leaf of the prefix tree."""

    position: int
    text: str
    """The name in JSON, with its quotes."""
    continuation: str
    """The grammar of all that follows the key."""


class WideSchemaGrammar:
    """Writes Lark for the parts of one schema document that hold wide objects."""

    def __init__(self, document: SchemaDocument, rules: Rules) -> None:
        self._document = document
        self._rules = rules
        # Each schema is stored beside its rule, which keeps its id from being reused.
        self._written: dict[int, tuple[Schema, str | None]] = {}
        self._directives: dict[str, str] = {}

    def rule_for(self, schema: Any, depth: int = 0) -> str | None:
        """Returns the name of a rule for the schema, or None to leave the schema to llguidance."""
        schema = self._document.resolve(schema)
        if id(schema) not in self._written and depth < _MAX_DEPTH:
            # A schema that refers back to itself finds this entry, and goes no deeper.
            self._written[id(schema)] = (schema, None)
            body = self._write(schema, depth + 1)
            self._written[id(schema)] = (schema, self._rules.name_for(body) if body else None)
        _, name = self._written.get(id(schema), (schema, None))
        return name

    def directive_for(self, schema: Any) -> str:
        """Leaves a part of the document to llguidance.

        Parts that differ only in their descriptions get the same text, and so can share a rule.
        """
        if isinstance(schema, dict):
            schema = without_annotations(schema)
        key = json.dumps(schema)
        if key not in self._directives:
            standalone = self_contained(schema, self._document)
            self._directives[key] = json_directive(standalone, strict=self._document.strict)
        return self._directives[key]

    def _write(self, schema: Schema, depth: int) -> str | None:
        if not_null := _without_null(schema):
            rule = self.rule_for(not_null, depth)
            return f'{rule} | "null"' if rule else None
        if schema.get("type") == "array" and keywords_of(schema) == {"type", "items"}:
            item = self.rule_for(schema["items"], depth)
            more_items = f'("," {_SPACE} {item})*'
            return f'"[" {_SPACE} ({item} {more_items} {_SPACE})? "]"' if item else None
        is_plain = set(advanced_keywords(schema)) <= {"additionalProperties"}
        if schema.get("type", "object") == "object" and is_plain:
            return self._object(schema, depth)
        return None

    def _object(self, schema: Schema, depth: int) -> str | None:
        required = set(required_of(schema))
        properties = {
            name: value
            for name, value in properties_of(schema).items()
            if value is not False or name in required
        }
        count = len(properties)
        if count > MAX_PROPERTIES:
            raise GrammarError(
                f"an object has {count} properties, but the limit is {MAX_PROPERTIES}"
            )
        own_rules = {name: self.rule_for(value, depth) for name, value in properties.items()}
        is_wide = count > _WIDE_PROPERTIES or count - len(required) > _WIDE_OPTIONAL_PROPERTIES
        if not is_wide and not any(own_rules.values()):
            return None
        values = {
            name: rule or self._rules.name_for(self.directive_for(properties[name]))
            for name, rule in own_rules.items()
        }
        return self._members(values, required)

    def _members(self, values: dict[str, str], required: set[str]) -> str:
        """Matches a whole object. `values` has the rule for the value of each property."""
        colon = self._rules.name_for(f"/:{OPTIONAL_JSON_SPACE}/")
        keys_rule = self._rules.new_name("keys")
        more_rule = f"{keys_rule}_more"

        # A required property cannot be skipped, so it ends the run of keys that may come next.
        runs: dict[int, list[_Key]] = defaultdict(list)
        run_start = 0
        for position, (name, value) in enumerate(values.items()):
            continuation = f"{colon} {value} {more_rule}::{position + 1}"
            text = json.dumps(name, ensure_ascii=False)
            runs[run_start].append(_Key(position, text, continuation))
            if name in required:
                run_start = position + 1

        self._rules.define(
            f"{more_rule}::_ ",
            f'"," {_SPACE} {keys_rule}::_ %if lt(_, {len(values)})',
            f"/{OPTIONAL_JSON_SPACE}\\}}/ %if ge(_, {run_start})",
        )
        alternatives = []
        for start, keys in runs.items():
            alternatives += self._prefix_tree(keys, start, matched=0, depth=0)
        self._rules.define(f"{keys_rule}::_ ", *alternatives)
        with_members = f'"{{" {_SPACE} {keys_rule}::0'
        return with_members if required else f'{with_members} | "{{" {_SPACE} "}}"'

    def _prefix_tree(self, keys: list[_Key], run_start: int, matched: int, depth: int) -> list[str]:
        """The alternatives for keys of one run, of which `matched` characters have been read."""
        groups: dict[str, list[_Key]] = defaultdict(list)
        is_split = len(keys) > _KEYS_PER_RULE and depth < _MAX_DEPTH
        for key in keys:
            groups[key.text[matched] if is_split else key.text].append(key)

        alternatives = []
        for group in groups.values():
            texts = [key.text for key in group]
            prefix = os.path.commonprefix(texts)  # noqa: RUF071 (the texts are not paths)
            if len(group) == 1:
                continuation = group[0].continuation
            else:
                branches = self._prefix_tree(group, run_start, len(prefix), depth + 1)
                continuation = self._rules.new_name("keys") + "::_"
                self._rules.define(f"{continuation} ", *branches)
            condition = f"%if and(ge(_, {run_start}), le(_, {group[-1].position}))"
            alternatives.append(f"{literal(prefix[matched:])} {continuation} {condition}")
        return alternatives


def _without_null(schema: Schema) -> Any:
    """For a schema that allows either one kind of value or null, the schema of that value."""
    types = schema.get("type")
    for kind in ("object", "array"):
        if types in ([kind, "null"], ["null", kind]) and enum_values(schema) is None:
            return schema | {"type": kind}
    options = schema.get("anyOf")
    if keywords_of(schema) == {"anyOf"} and isinstance(options, list) and len(options) == 2:
        others = [option for option in options if option != {"type": "null"}]
        return others[0] if len(others) == 1 else None
    return None
