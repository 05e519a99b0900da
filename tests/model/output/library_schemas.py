"""The schemas that pydantic and zod write for their common types, each with a valid value."""

import datetime
import enum
import ipaddress
import json
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import BaseModel, Field


class Case(NamedTuple):
    schema: dict
    sample: Any
    model: type[BaseModel] | None = None
    """The pydantic model, if its schema says all that it checks."""


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


class Number(BaseModel):
    kind: Literal["number"] = "number"
    tags: set[bool]


class Sum(BaseModel):
    kind: Literal["sum"] = "sum"
    tags: list[bool]
    left: Annotated["Number | Sum", Field(discriminator="kind")]


class Point(BaseModel, frozen=True, extra="forbid"):
    x: Literal[0, 1]


UUID = "123e4567-e89b-42d3-a456-426614174000"
ONE = {"kind": "number", "tags": [True]}
_FULLY_DESCRIBED = {
    "bounded": (Annotated[float, Field(gt=0, lt=1)], 0.5),
    "int64": (Annotated[int, Field(ge=-(2**63), le=2**63 - 1)], -(2**62)),
    "uint128": (Annotated[int, Field(ge=0, lt=2**128)], 2**62),
    "multiple": (Annotated[int, Field(multiple_of=5, gt=0, le=100)], 35),
    "optional": (int | None, None),
    "enum": (Colour, "green"),
    "literal": (Literal["a", 1, None], 1),
    "tuple": (tuple[int, bool], [1, True]),
    "set": (set[str], ["a", "b"]),
    "frozenset": (frozenset[Annotated[int, Field(ge=0, le=2)]], [2, 0]),
    "set_of_enum": (Annotated[set[Colour], Field(min_length=2)], ["blue", "red"]),
    "set_of_models": (set[Point], [{"x": 1}, {"x": 0}]),
    "set_of_sets": (set[frozenset[bool]] | None, [[True], [False, True]]),
    "dict": (dict[str, set[bool]], {"a": [True]}),
    "dict_by_enum": (dict[Colour, int], {"red": 1, "blue": 2}),
    "dict_by_literal": (dict[Literal["a", "b"], int], {"b": 1}),
    "dict_by_uuid": (dict[uuid.UUID, int], {UUID: 1}),
    "dict_by_date": (dict[datetime.date, int], {"2024-02-29": 1}),
    "dict_by_length": (dict[Annotated[str, Field(max_length=2)], int], {"ab": 1}),
    "date": (datetime.date, "2024-02-29"),
    "datetime": (datetime.datetime, "2024-02-29T12:30:00Z"),
    "time": (datetime.time, "12:30:00Z"),
    "uuid4": (pydantic.UUID4, UUID),
    "ipv4": (ipaddress.IPv4Address, "10.0.0.1"),
    "path": (Path, "/tmp/a"),
    "bytes": (bytes, "abc"),
    "secret": (pydantic.SecretStr, "abc"),
    "discriminated": (Sum, {"kind": "sum", "tags": [True, True], "left": ONE}),
}
_PARTLY_DESCRIBED = {
    "decimal": (Decimal, "1.50"),
    "file": (pydantic.FilePath, "/etc/hosts"),
    "base64": (pydantic.Base64Str, "aGk="),
    "url": (pydantic.HttpUrl, "https://example.com/a"),
    "timedelta": (datetime.timedelta, "P1DT2H"),
    "network": (pydantic.IPvAnyNetwork, "10.0.0.0/8"),
    "json": (pydantic.Json[list[int]], "[1]"),
}


def _pydantic_cases():
    for name, (annotation, value) in (_FULLY_DESCRIBED | _PARTLY_DESCRIBED).items():
        model = pydantic.create_model("Reply", value=(annotation, ...))
        judge = model if name in _FULLY_DESCRIBED else None
        yield f"pydantic-{name}", Case(model.model_json_schema(), {"value": value}, judge)


def _zod_cases():
    """data/zod_schemas.mjs wrote these."""
    written = json.loads((Path(__file__).parent / "data" / "zod_schemas.json").read_bytes())
    return {name: Case(**case) for name, case in written.items()}


CASES = dict(_pydantic_cases()) | _zod_cases()
