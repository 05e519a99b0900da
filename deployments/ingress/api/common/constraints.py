"""Structured output: `response_format`, and other servers' extensions for the same purpose."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Constraint
from deployments.ingress.api.common.fields import (
    Body,
    Schema,
    at_most,
    parse_if_string,
    required,
    unsupported,
)
from deployments.validation import AnyCase

MAX_OPTIONS = 10_000

_ANY_OBJECT = {"type": "object"}
_SCHEMA_KEYWORDS = {
    "type",
    "properties",
    "items",
    "enum",
    "const",
    "$ref",
    "anyOf",
    "oneOf",
    "allOf",
}
# Other servers constrain a reply by these fields. Clients rely on them, so none is ignored.
_UNSUPPORTED_CONSTRAINTS = (
    "structural_tag",
    "guided_decoding",
    "guided_whitespace_pattern",
    "allowed_token_ids",
    "bad_words",
    "grammar_lazy",
    "grammar_triggers",
    "grammar_string",
    "regex_pattern",
    "stop_regex",
    "nvext",
)
_UNSUPPORTED_STRUCTURED_OUTPUTS = (
    "structural_tag",
    "whitespace_pattern",
    "disable_any_whitespace",
    "disable_additional_properties",
)

Options = Annotated[list[str], Field(min_length=1, fail_fast=True), at_most(MAX_OPTIONS)]
"""The texts that a `choice` constraint lets the reply be."""
FormatType = Annotated[Literal["text", "json_object", "json_schema"], AnyCase]


def format_constraint(
    format_type: str, schema: dict[str, Any] | None, param: str, schema_path: str
) -> Constraint | None:
    """The constraint for a `FormatType`. Errors name the field `param`, or its `schema_path`."""
    if format_type == "text" and schema:
        raise invalid(f"{param} has a schema, but its type is text.", param)
    if format_type == "text":
        return None
    if schema is not None:
        return Constraint("json_schema", schema, param)
    if format_type == "json_schema":
        raise required(schema_path)
    return Constraint("json_schema", _ANY_OBJECT, param)


def only_constraint(candidates: Iterable[Constraint | None]) -> Constraint | None:
    """The candidate whose field the client filled in, if any. More than one is an error."""
    given = [each for each in candidates if each and each.value not in (None, "")]
    if len(given) > 1:
        first, second = given[:2]
        raise invalid(f"{first.param} and {second.param} cannot both be given.", second.param)
    return given[0] if given else None


def _unwrapped(given: Any) -> Any:
    """The schema of `{"name": ..., "schema": ...}`, or else the value itself."""
    given = parse_if_string(given)
    return given["schema"] if isinstance(given, dict) and "schema" in given else given


def _is_schema(given: Any) -> bool:
    """Whether this is or holds a schema, and not only the name and description of one."""
    if not isinstance(given, dict):
        return True
    return "schema" in given or not given.keys().isdisjoint(_SCHEMA_KEYWORDS)


def _as_named_schema(given: Any) -> Any:
    """Some clients put the schema straight into `json_schema`."""
    given = parse_if_string(given)
    is_bare = isinstance(given, dict) and "schema" not in given and _is_schema(given)
    return {"schema": given} if is_bare else given


class WithSchema(Body):
    """An object that holds a JSON schema, as `schema`, `json_schema` or `value`."""

    # pydantic's models already have a method named `schema`.
    schema_: Annotated[Schema | None, Field(alias="schema")] = None

    @model_validator(mode="before")
    @classmethod
    def _find_schema(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("schema") is not None:
            return given
        if given.get("value") is not None:
            return given | {"schema": _unwrapped(given["value"])}
        if _is_schema(given.get("json_schema")):
            return given | {"schema": _unwrapped(given.get("json_schema"))}
        return given


class NamedSchema(WithSchema):
    """A JSON schema for the reply, with a name and a description."""

    name: str = "output"
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Body):
    """The form of the reply: free text, JSON, a match of a regex, or a sentence of a grammar."""

    type: Annotated[
        Literal["text", "json_object", "json_schema", "json", "regex", "grammar"], AnyCase
    ]
    json_schema: Annotated[NamedSchema, BeforeValidator(_as_named_schema)] = NamedSchema()
    schema_: Annotated[Schema | None, Field(alias="schema")] = None
    value: Schema | None = None
    regex: str | None = None
    pattern: str | None = None
    grammar: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_value(cls, given: Any) -> Any:
        """TGI's `value` is a schema or a regex, as the type says."""
        if not isinstance(given, dict) or given.get("value") is None:
            return given
        kind = str(given.get("type")).strip().lower()
        if kind in ("regex", "grammar"):
            return given | {kind: given["value"], "value": None}
        return given | {"value": _unwrapped(given["value"])}

    def constraint(self) -> Constraint | None:
        param = "response_format"
        given = only_constraint(
            [
                Constraint("json_schema", self._schema(), f"{param}.json_schema"),
                Constraint("regex", self.regex, f"{param}.regex"),
                Constraint("regex", self.pattern, f"{param}.pattern"),
                Constraint("grammar", self.grammar, f"{param}.grammar"),
            ]
        )
        kind = self.type if self.type in ("regex", "grammar") else "json_schema"
        if given and given.kind != kind:
            raise invalid(f"{given.param} does not go with the type {self.type}.", param)
        if kind == "json_schema":
            schema = given.value if given else None
            return format_constraint(self.type, schema, param, f"{param}.json_schema.schema")
        if given is None:
            raise required(f"{param}.{kind}")
        return replace(given, param=param)

    def for_reply(self) -> dict[str, Any]:
        """The format in OpenAI's shape if it has one, for objects that repeat their settings."""
        if self.type in ("regex", "grammar"):
            return self.model_dump(
                include={"type", "regex", "pattern", "grammar"}, exclude_none=True
            )
        schema = self._schema()
        if schema is None:
            return {"type": "json_object" if self.type == "json" else self.type}
        named = self.json_schema.model_dump(by_alias=True, exclude_none=True)
        return {"type": "json_schema", "json_schema": named | {"schema": schema}}

    def _schema(self) -> dict[str, Any] | None:
        """OpenAI puts the schema inside `json_schema`. Others put it beside `type`."""
        places = (self.json_schema.schema_, self.schema_, self.value)
        schemas = [schema for schema in places if schema is not None]
        if any(schema != schemas[0] for schema in schemas):
            raise invalid("response_format holds two different schemas.", "response_format")
        return schemas[0] if schemas else None


class StructuredOutputs(Body):
    """vLLM's way to constrain the reply. Give one field."""

    json_: Annotated[Schema | None, Field(alias="json")] = None
    json_object: bool = False
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None
    structural_tag: Any = None
    whitespace_pattern: Any = None
    disable_any_whitespace: Any = None
    disable_additional_properties: Any = None

    def constraints(self) -> list[Constraint]:
        for name in _UNSUPPORTED_STRUCTURED_OUTPUTS:
            if getattr(self, name):
                raise unsupported(f"structured_outputs.{name}")
        any_object = _ANY_OBJECT if self.json_object else None
        return [
            Constraint("json_schema", self.json_, "structured_outputs.json"),
            Constraint("json_schema", any_object, "structured_outputs.json_object"),
            Constraint("regex", self.regex, "structured_outputs.regex"),
            Constraint("choice", self.choice, "structured_outputs.choice"),
            Constraint("grammar", self.grammar, "structured_outputs.grammar"),
        ]


def _ollama_format(given: Any) -> Any:
    """Ollama's `format` is the word `json`, or a schema."""
    if given in ("", "text"):
        return None
    return _ANY_OBJECT if given == "json" else given


class ConstraintFields(Body):
    """Every field that can constrain a reply, under each server's name. A request may use one."""

    response_format: ResponseFormat = ResponseFormat(type="text")
    structured_outputs: StructuredOutputs = StructuredOutputs()
    json_schema: Annotated[Schema | None, BeforeValidator(_unwrapped)] = None
    format: Annotated[Schema | None, BeforeValidator(_ollama_format)] = None
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None
    ebnf: str | None = None
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Options | None = None
    guided_grammar: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_other_spellings(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        _refuse_undeclared(cls, given, _UNSUPPORTED_CONSTRAINTS)
        # TGI's `grammar` has the shape of its `response_format`.
        if isinstance(given.get("grammar"), dict) and given.get("response_format") is None:
            return given | {"response_format": given["grammar"], "grammar": None}
        return given

    def constraint(self, own: Constraint | None = None) -> Constraint | None:
        """`own` is from a field that only this protocol has, such as `text.format`."""
        if self.model_fields_set.isdisjoint(ConstraintFields.model_fields):
            return own
        candidates = [
            own,
            self.response_format.constraint(),
            *self.structured_outputs.constraints(),
            Constraint("json_schema", self.json_schema, "json_schema"),
            Constraint("json_schema", self.format, "format"),
            Constraint("json_schema", self.guided_json, "guided_json"),
            Constraint("grammar", self.ebnf, "ebnf"),
            Constraint("regex", self.regex, "regex"),
            Constraint("regex", self.guided_regex, "guided_regex"),
            Constraint("choice", self.choice, "choice"),
            Constraint("choice", self.guided_choice, "guided_choice"),
            Constraint("grammar", self.grammar, "grammar"),
            Constraint("grammar", self.guided_grammar, "guided_grammar"),
        ]
        return only_constraint(candidates)


class WithoutConstraints(Body):
    """A body that refuses each constraining field that it does not declare itself."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_constraints(cls, given: Any) -> Any:
        if isinstance(given, dict):
            names = [*ConstraintFields.model_fields, *_UNSUPPORTED_CONSTRAINTS]
            _refuse_undeclared(cls, given, names)
        return given


def _refuse_undeclared(body: type[Body], given: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        value = given.get(name)
        # NVIDIA's clients put guided_json and its like into `nvext`, beside harmless settings.
        if name == "nvext" and isinstance(value, dict):
            value = any(key.startswith("guided_") and each for key, each in value.items())
        if value and name not in body.model_fields:
            raise unsupported(name, "it would constrain the reply, and cannot be honoured here")
