"""`response_format`, and the extensions that other servers' clients send for the same purpose."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.config import AnyCase
from deployments.contracts.requests import Constraint
from deployments.ingress.api.common.fields import Body, Schema, at_most, only_constraint, required

MAX_OPTIONS = 10_000

Options = Annotated[list[str], Field(min_length=1, fail_fast=True), at_most(MAX_OPTIONS)]
FormatType = Annotated[Literal["text", "json_object", "json_schema"], AnyCase]


def format_constraint(
    kind: str, schema: dict[str, Any] | None, param: str, schema_path: str
) -> Constraint | None:
    if kind == "text":
        return None
    if schema is None and kind == "json_schema":
        raise required(schema_path)
    return Constraint("json_schema", {"type": "object"} if schema is None else schema, param)


class NamedSchema(Body):
    schema_: Annotated[Schema | None, Field(alias="schema")] = None


class DescribedSchema(NamedSchema):
    name: str = "output"
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(NamedSchema):
    type: FormatType
    json_schema: DescribedSchema | None = None

    def constraint(self) -> Constraint | None:
        schema = (self.json_schema or self).schema_
        return format_constraint(
            self.type, schema, "response_format", "response_format.json_schema.schema"
        )

    def described(self) -> dict[str, Any]:
        """As a reply repeats it."""
        named = (self.json_schema or DescribedSchema(schema=self.schema_)).model_dump(
            by_alias=True, exclude_none=True
        )
        return (
            {"type": "json_schema", "json_schema": named}
            if "schema" in named
            else {"type": self.type}
        )


class StructuredOutputs(Body):
    json_: Annotated[Schema | None, Field(alias="json")] = None
    json_object: bool = False
    regex: str | None = None
    choice: Options | None = None
    grammar: str | None = None


class ConstraintFields(Body):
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
        nested = self.structured_outputs
        candidates = [
            self.response_format.constraint(),
            Constraint("json_schema", nested.json_, "structured_outputs.json"),
            Constraint(
                "json_schema",
                {"type": "object"} if nested.json_object else None,
                "structured_outputs.json_object",
            ),
            Constraint("json_schema", self.guided_json, "guided_json"),
            Constraint("grammar", self.ebnf, "ebnf"),
        ]
        for kind in ("regex", "choice", "grammar"):
            candidates += [
                Constraint(kind, getattr(self, name), name) for name in (kind, f"guided_{kind}")
            ]
            candidates.append(Constraint(kind, getattr(nested, kind), f"structured_outputs.{kind}"))
        return only_constraint(candidates)
