"""Writes the grammar of one tool's arguments."""

import json
from typing import Any

from deployments.contracts.requests import Tool
from deployments.model.output.argument_types import object_branches
from deployments.model.output.formats import KeyValueFormat
from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.custom_input import input_schema
from deployments.model.output.grammar.key_values import KeyValueGrammar, unenforceable_keywords
from deployments.model.output.grammar.lexemes import OPTIONAL_JSON_SPACE, Rules, any_of
from deployments.model.output.grammar.members import (
    MAX_TRACKED_MEMBERS,
    MemberSyntax,
    members_in_any_order,
)
from deployments.model.output.grammar.wide_objects import WideSchemaGrammar
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    advanced_keywords,
    allows_extra_arguments,
    properties_of,
)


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
        if not is_plain or not 1 < len(properties_of(root)) <= MAX_TRACKED_MEMBERS:
            return self._json(self._object_schema())

        def key_pattern(names: list[str]) -> str:
            quoted = any_of([json.dumps(name, ensure_ascii=False) for name in names])
            return f"{OPTIONAL_JSON_SPACE}{quoted}:{OPTIONAL_JSON_SPACE}"

        syntax = MemberSyntax(",", key_pattern, self._json)
        return f'"{{" {members_in_any_order(root, syntax, self._rules)} /{OPTIONAL_JSON_SPACE}\\}}/'

    def as_json_call(self, name_key: str, arguments_key: str) -> str:
        """Matches a whole call as one JSON value: `{"name": "weather", "parameters": {...}}`."""
        properties = {name_key: {"const": self._tool.name}, arguments_key: self._object_schema()}
        call = {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
        return self._json(call)

    def as_key_values(self, pairs: KeyValueFormat) -> str:
        """Matches arguments such as `city:<|"|>Oslo<|"|>,days:3}`."""
        branches = object_branches(self._document, self._document.root)
        if self._tool.strict:
            self._require_enforceable(branches)
        grammar = KeyValueGrammar(pairs, self._document, self._rules, self._json)
        if self._tool.grammar is not None:
            return grammar.custom_arguments(self._tool)
        return "(" + " | ".join(map(grammar.arguments, branches)) + ")"

    def _require_enforceable(self, branches: list[Schema]) -> None:
        problems = [keyword for branch in branches for keyword in unenforceable_keywords(branch)]
        if any(len(properties_of(branch)) > MAX_TRACKED_MEMBERS for branch in branches):
            problems.append(f"more than {MAX_TRACKED_MEMBERS} properties")
        if problems:
            raise GrammarError(
                f"this model's tool format cannot enforce {problems[0]} at the top level"
            )

    def _object_schema(self) -> Schema:
        """The tool's schema, with what is implied for a tool's arguments spelled out."""
        schema = self._document.root | {"type": "object"}
        if not allows_extra_arguments(self._document.root):
            schema["additionalProperties"] = False
        if self._tool.grammar is not None:
            schema["properties"] = dict.fromkeys(properties_of(schema), input_schema(self._tool))
        return schema

    def _json(self, schema: Any) -> str:
        return self._wide.rule_for(schema) or self._wide.directive_for(schema)
