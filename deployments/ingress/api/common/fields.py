"""The request fields that protocols share, and the limits on them."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictInt, model_validator
from pydantic_core import PydanticUndefined, from_json

from deployments.config import NotBoolean
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Constraint

MAX_MESSAGES = 10_000
MAX_PARTS = 1024
MAX_N = 128
MAX_CHOICES = 2048
MAX_TOP_LOGPROBS = 20
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1024
MAX_STOP_TOKEN_IDS = 1024
MAX_LOGIT_BIASES = 4096
MAX_PROMPT_IDS = 2**21


def at_most(count: int) -> BeforeValidator:
    """Refuses a long list or object before any of its items is looked at."""

    def check(value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > count:
            raise ValueError(f"has {len(value)} items, but the limit is {count}")
        return value

    return BeforeValidator(check)


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def parsed(value: Any) -> Any:
    return from_json(value, allow_inf_nan=False) if isinstance(value, str) else value


def _finite(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(schema, allow_nan=False)
    except ValueError:
        raise ValueError("has a number too large to represent") from None
    return schema


def _not_zero(count: int) -> int:
    if count == 0:
        raise ValueError("must be positive, or -1 for what fits")
    return count


Schema = Annotated[dict[str, Any], AfterValidator(_finite), BeforeValidator(parsed)]
TokenCount = Annotated[int, Field(ge=0, lt=2**31), NotBoolean]
KeptTokens = Annotated[int, Field(ge=-1, lt=2**31), NotBoolean, AfterValidator(_not_zero)]
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True), at_most(MAX_PROMPT_IDS)]
StopTokenIds = Annotated[list[StrictInt], at_most(MAX_STOP_TOKEN_IDS), BeforeValidator(listed)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]],
    AfterValidator(lambda stops: [stop for stop in stops if stop]),
    at_most(MAX_STOPS),
    BeforeValidator(listed, json_schema_input_type=str | list[str]),
]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS), NotBoolean]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], at_most(16)
]
Probability = Annotated[float, Field(ge=0, le=1), NotBoolean]
Penalty = Annotated[float, Field(ge=-2, le=2), NotBoolean]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64), NotBoolean]
Choices = Annotated[int, Field(ge=1, le=MAX_N), NotBoolean]
LogitBias = Annotated[
    dict[int, Annotated[float, Field(ge=-100, le=100), NotBoolean]], at_most(MAX_LOGIT_BIASES)
]


class Body(BaseModel):
    """Null means omitted, and unknown fields are other vendors' and are ignored."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = (field.alias or name for name, field in cls.model_fields.items())
        return {name: given[name] for name in names if given.get(name) is not None}


class SamplingFields(Body):
    temperature: Annotated[float, Field(ge=0, le=2), NotBoolean] | None = None
    top_p: Probability | None = None
    top_k: (
        Annotated[int, Field(ge=-1, lt=2**31), NotBoolean, AfterValidator(lambda k: max(k, 0))]
        | None
    ) = None
    min_p: Probability | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100), NotBoolean] | None = None


def as_parts(kind: str, documented_as: Any = PydanticUndefined) -> BeforeValidator:
    """Takes a string in place of a list with one text part."""
    return BeforeValidator(
        lambda content: [{"type": kind, "text": content}] if isinstance(content, str) else content,
        documented_as,
    )


def as_batch(prompt: Any) -> list[str | list[int]]:
    if prompt == []:
        raise ValueError("should not be an empty list")
    is_batch = isinstance(prompt, list) and isinstance(prompt[0], str | list)
    prompts = prompt if is_batch else [prompt]
    if len(prompts) > MAX_CHOICES:
        raise ValueError(f"has {len(prompts)} prompts, but the limit is {MAX_CHOICES}")
    if (count := sum(len(item) for item in prompts if isinstance(item, list))) > MAX_PROMPT_IDS:
        raise ValueError(f"has {count} token ids, but the limit is {MAX_PROMPT_IDS}")
    if not all(
        isinstance(item, str) or (isinstance(item, list) and set(map(type, item)) <= {int})
        for item in prompts
    ):
        raise ValueError("should be a string, a list of token ids, or a list of either")
    return list(prompts)


def require_few_choices(count: int) -> None:
    if count > MAX_CHOICES:
        raise invalid(
            f"The prompts times n make {count} choices, but the limit is {MAX_CHOICES}.", "n"
        )


def only_constraint(candidates: Iterable[Constraint | None]) -> Constraint | None:
    """The one whose field was filled in, if any."""
    given = [each for each in candidates if each and each.value not in (None, "")]
    if len(given) > 1:
        raise invalid(
            f"{given[0].param} and {given[1].param} cannot both be given.", given[1].param
        )
    return given[0] if given else None


def required(param: str) -> Exception:
    return invalid(f"{param} is required.", param, "missing_required_parameter")


def unsupported(param: str, detail: str = "") -> Exception:
    return invalid(
        f"{param} is not supported{': ' + detail if detail else ''}.",
        param,
        "unsupported_parameter",
    )
