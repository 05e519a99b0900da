"""The request fields that protocols share, and the limits on them."""

import functools
import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    model_validator,
)
from pydantic_core import PydanticUndefined, from_json

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Sampling
from deployments.text import without_lone_surrogates
from deployments.validation import AnyCase, NotBoolean

MAX_MESSAGES = 10_000
MAX_PARTS = 1024
"""The most content parts, or tool calls, in one message."""
MAX_N = 128
MAX_CHOICES = 2048
"""The most results that one request may ask for: prompts times `n`, embeddings or documents."""
MAX_TOP_LOGPROBS = 20
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1024
MAX_STOP_TOKEN_IDS = 1024
MAX_LOGIT_BIASES = 4096
MAX_PROMPT_IDS = 2**21


def at_most(count: int) -> BeforeValidator:
    """Refuses a long list or object before any of its items is validated."""

    def check(value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > count:
            raise ValueError(f"has {len(value)} items, but the limit is {count}")
        return value

    return BeforeValidator(check)


def text_as_parts(part_type: str, documented_as: Any = PydanticUndefined) -> BeforeValidator:
    """Accepts a string in place of a list with one text part."""

    def wrap(content: Any) -> Any:
        if isinstance(content, str):
            return [{"type": part_type, "text": content}]
        return content

    return BeforeValidator(wrap, json_schema_input_type=documented_as)


def string_as_object(field: str) -> BeforeValidator:
    """Accepts a string in place of an object that has only the named field."""
    return BeforeValidator(lambda given: {field: given} if isinstance(given, str) else given)


def parse_if_string(value: Any) -> Any:
    """Accepts JSON inside a string, which is how some clients send schemas and settings."""
    if isinstance(value, str):
        return from_json(without_lone_surrogates(value), allow_inf_nan=False)
    return value


def _single_as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _require_finite_numbers(schema: dict[str, Any]) -> dict[str, Any]:
    """A number such as 1e999 is valid JSON, but is parsed as infinity, which is not."""
    try:
        json.dumps(schema, allow_nan=False)
    except ValueError:
        raise ValueError("has a number too large to represent") from None
    return schema


def _refuse_zero(count: int) -> int:
    if count == 0:
        raise ValueError("must be positive, or -1 for what fits")
    return count


def _minus_one_as_none(count: Any) -> Any:
    return None if count == -1 else count


def _without_empty_strings(strings: list[str]) -> list[str]:
    return [string for string in strings if string]


Schema = Annotated[
    dict[str, Any], AfterValidator(_require_finite_numbers), BeforeValidator(parse_if_string)
]
TokenCount = Annotated[int, Field(ge=0, lt=2**31), NotBoolean]
NO_LIMIT_AS_NONE = BeforeValidator(
    _minus_one_as_none, json_schema_input_type=Annotated[int, Field(ge=-1, lt=2**31)] | None
)
"""Clients of llama.cpp and LM Studio send -1 to set no limit on a reply's tokens."""
ReplyLimit = Annotated[TokenCount | None, NO_LIMIT_AS_NONE]
KeptTokens = Annotated[int, Field(ge=-1, lt=2**31), NotBoolean, AfterValidator(_refuse_zero)]
"""How many tokens of a long input to keep. -1 keeps as many as fit the model's context."""
TruncationMode = Annotated[Literal["auto", "disabled"], AnyCase]
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True), at_most(MAX_PROMPT_IDS)]
StopTokenIds = Annotated[
    list[StrictInt], at_most(MAX_STOP_TOKEN_IDS), BeforeValidator(_single_as_list)
]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]],
    AfterValidator(_without_empty_strings),
    at_most(MAX_STOPS),
    BeforeValidator(_single_as_list, json_schema_input_type=str | list[str]),
]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS), NotBoolean]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], at_most(16)
]
Temperature = Annotated[float, Field(ge=0, le=2), NotBoolean]
TopK = Annotated[int, Field(ge=-1, lt=2**31), NotBoolean, AfterValidator(lambda k: max(k, 0))]
"""Clients turn top-k off with either -1 or 0. The engine knows only 0."""
Probability = Annotated[float, Field(ge=0, le=1), NotBoolean]
Penalty = Annotated[float, Field(ge=-2, le=2), NotBoolean]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64), NotBoolean]
ChoiceCount = Annotated[int, Field(ge=1, le=MAX_N), NotBoolean]
LogitBias = Annotated[
    dict[int, Annotated[float, Field(ge=-100, le=100), NotBoolean]], at_most(MAX_LOGIT_BIASES)
]


class Body(BaseModel):
    """The base of every JSON object that clients send. /openapi.json shows a subclass's docstring.

    A null counts as a field left out. Unknown fields are ignored, because clients send the
    extensions of other servers.
    """

    model_config = ConfigDict(frozen=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """pydantic copies each default for each request. A body never changes, so it is shared."""
        return self

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: given[name] for name in _json_names(cls) if given.get(name) is not None}


@functools.cache
def _json_names(body: type[Body]) -> list[str]:
    return [field.alias or name for name, field in body.model_fields.items()]


class SamplingFields(Body):
    """The sampling settings that have the same names in every protocol."""

    temperature: Temperature | None = None
    top_p: Probability | None = None
    top_k: TopK | None = None
    min_p: Probability | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100), NotBoolean] | None = None

    def common_sampling(self) -> Sampling:
        """A `Sampling` of only this class's fields, to which each protocol adds its own."""
        return Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
        )


def wants_truncation(mode: TruncationMode | None) -> bool | None:
    """Whether to cut a prompt that does not fit. None leaves that to the model's config."""
    if mode is None:
        return None
    return mode == "auto"


def required(param: str) -> RequestError:
    """The 400 for a field that is missing."""
    return invalid(f"{param} is required.", param, "missing_required_parameter")


def unsupported(param: str, reason: str | None = None) -> RequestError:
    """The 400 for a field that the protocol defines and this server cannot honour."""
    message = f"{param} is not supported"
    if reason:
        message += f": {reason}"
    return invalid(f"{message}.", param, "unsupported_parameter")
