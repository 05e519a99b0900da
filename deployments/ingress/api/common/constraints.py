"""Structured output: `response_format`, and other servers' extensions for the same purpose."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Constraint
from deployments.ingress.api.common.fields import Body, Schema, at_most, required

MAX_OPTIONS = 10_000

Options = Annotated[list[str], Field(min_length=1, fail_fast=True), at_most(MAX_OPTIONS)]
"""The texts that a `choice` constraint lets the reply be."""
FormatType = Annotated[Literal["text", "json_object", "json_schema"], AnyCase]


def format_constraint(
    format_type: str, schema: dict[str, Any] | None, param: str, schema_path: str
) -> Constraint | None:
    """The constraint for a `FormatType`. Errors name the field `param`, or its `schema_path`."""
    if format_type == "text":
        return None
    if schema is not None:
        return Constraint("json_schema", schema, param)
    if format_type == "json_schema":
        raise required(schema_path)
    return Constraint("json_schema", {"type": "object"}, param)


def only_constraint(candidates: Iterable[Constraint | None]) -> Constraint | None:
    """The candidate whose field the client filled in, if any. More than one is an error."""
    given = [each for each in candidates if each and each.value not in (None, "")]
    if len(given) > 1:
        first, second = given[:2]
        raise invalid(f"{first.param} and {second.param} cannot both be given.", second.param)
    return given[0] if given else None


class WithSchema(Body):
    """An object that holds a JSON schema."""

    # pydantic's models already have a method named `schema`.
    schema_: Annotated[Schema | None, Field(alias="schema")] = None


class NamedSchema(WithSchema):
    """A JSON schema for the reply, with a name and a description."""

    name: str = "output"
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(WithSchema):
    """The form of the reply: free text, any JSON object, or JSON that fits a schema."""

    type: FormatType
    json_schema: NamedSchema | None = None

    def constraint(self) -> Constraint | None:
        # OpenAI puts the schema inside `json_schema`. Other servers' clients put it beside `type`.
        holder = self.json_schema or self
        return format_constraint(
            self.type, holder.schema_, "response_format", "response_format.json_schema.schema"
        )

    def for_reply(self) -> dict[str, Any]:
        """The format in OpenAI's own shape, for objects that repeat their settings."""
        named = self.json_schema or NamedSchema(schema=self.schema_)
        if named.schema_ is None:
            return {"type": self.type}
        json_schema = named.model_dump(by_alias=True, exclude_none=True)
        return {"type": "json_schema", "json_schema": json_schema}


class StructuredOutputs(Body):
    """vLLM's way to constrain the reply. Give one field."""

    json_: Annotated[Schema | None, Field(alias="json")] = None
    json_object: bool = False
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None


class ConstraintFields(Body):
    """Every field that can constrain a chat or a completion. A request may use one."""

    response_format: ResponseFormat = ResponseFormat(type="text")
    structured_outputs: StructuredOutputs = StructuredOutputs()
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None
    ebnf: str | None = None
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Options | None = None
    guided_grammar: str | None = None

    def constraint(self) -> Constraint | None:
        if self.model_fields_set.isdisjoint(ConstraintFields.model_fields):
            return None
        nested = self.structured_outputs
        any_object = {"type": "object"} if nested.json_object else None
        candidates = [
            self.response_format.constraint(),
            Constraint("json_schema", nested.json_, "structured_outputs.json"),
            Constraint("json_schema", any_object, "structured_outputs.json_object"),
            Constraint("json_schema", self.guided_json, "guided_json"),
            Constraint("grammar", self.ebnf, "ebnf"),
            Constraint("regex", self.regex, "regex"),
            Constraint("regex", self.guided_regex, "guided_regex"),
            Constraint("regex", nested.regex, "structured_outputs.regex"),
            Constraint("choice", self.choice, "choice"),
            Constraint("choice", self.guided_choice, "guided_choice"),
            Constraint("choice", nested.choice, "structured_outputs.choice"),
            Constraint("grammar", self.grammar, "grammar"),
            Constraint("grammar", self.guided_grammar, "guided_grammar"),
            Constraint("grammar", nested.grammar, "structured_outputs.grammar"),
        ]
        return only_constraint(candidates)
