"""The request fields that chat and completions share, and the limits on them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, StrictInt, model_validator
from pydantic_core import from_json

from deployments.config import AnyCase, NotBoolean
from deployments.generation import GenerationRequest, Prompt, Sampling, invalid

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


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _parsed(value: Any) -> Any:
    return from_json(value, allow_inf_nan=False) if isinstance(value, str) else value


TokenCount = Annotated[int, Field(ge=0, lt=2**31), NotBoolean]
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True), at_most(MAX_PROMPT_IDS)]
StopTokenIds = Annotated[list[StrictInt], at_most(MAX_STOP_TOKEN_IDS), BeforeValidator(_listed)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]],
    at_most(MAX_STOPS),
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS), NotBoolean]
Probability = Annotated[float, Field(ge=0, le=1), NotBoolean]
Penalty = Annotated[float, Field(ge=-2, le=2), NotBoolean]
LogitBias = Annotated[dict[int, Annotated[float, Field(ge=-100, le=100), NotBoolean]], at_most(MAX_LOGIT_BIASES)]


class Body(BaseModel):
    """Null means omitted, and unknown fields are other vendors' and are ignored."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: given[name] for name in cls.model_fields if given.get(name) is not None}


class _SamplingFields(Body):
    temperature: Annotated[float, Field(ge=0, le=2), NotBoolean] | None = None
    top_p: Probability | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31), NotBoolean] | None = None
    min_p: Probability | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100), NotBoolean] | None = None


class GenerationConfig(_SamplingFields):
    """transformers' names for defaults, as `transformers serve` clients send them."""

    do_sample: bool = True
    max_new_tokens: TokenCount | None = None
    min_new_tokens: TokenCount = 0
    eos_token_id: StopTokenIds = []
    stop_strings: Stops = []
    num_beams: Literal[1] = 1


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(_SamplingFields):
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=MAX_N), NotBoolean] = 1
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    min_tokens: TokenCount | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: LogitBias = {}
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64), NotBoolean] | None = None
    stop: Stops | None = None
    stop_token_ids: StopTokenIds | None = None
    ignore_eos: bool = False
    generation_config: Annotated[GenerationConfig, BeforeValidator(_parsed)] = GenerationConfig()
    truncation: Annotated[Literal["auto", "disabled"], AnyCase] | None = None
    truncate_prompt_tokens: Annotated[int, Field(ge=-1, lt=2**31), NotBoolean] | None = None
    response_format: dict[str, Any] = {"type": "text"}

    def to_request(
        self, prompts: list[Prompt], prompt_field: str, logprobs: int | None, echo: bool = False
    ) -> GenerationRequest:
        if self.response_format.get("type") != "text":
            raise unsupported("response_format", "only the type text is available")
        if (choices := len(prompts) * self.n) > MAX_CHOICES:
            raise invalid(f"The prompts times n make {choices} choices, but the limit is {MAX_CHOICES}.", "n")
        if self.truncate_prompt_tokens == 0:
            raise invalid("truncate_prompt_tokens must be positive, or -1 for what fits.", "truncate_prompt_tokens")
        truncate = None if self.truncation is None else self.truncation == "auto"
        length_field = "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"
        return GenerationRequest(
            prompts=prompts,
            sampling=self._sampling(),
            n=self.n,
            logprobs=logprobs,
            echo=echo,
            stream=self.stream,
            truncate=True if self.truncate_prompt_tokens else truncate,
            truncate_to=None if self.truncate_prompt_tokens == -1 else self.truncate_prompt_tokens,
            field_names={"prompt": prompt_field, "max_tokens": length_field},
        )

    def _sampling(self) -> Sampling:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            message = (
                f"max_tokens ({self.max_tokens}) and max_completion_tokens ({self.max_completion_tokens}) disagree."
            )
            raise invalid(message, "max_tokens")
        config = self.generation_config
        top_k = _first(self.top_k, config.top_k)
        return Sampling(
            max_tokens=_first(self.max_completion_tokens, self.max_tokens, config.max_new_tokens),
            min_tokens=_first(self.min_tokens, config.min_new_tokens),
            temperature=_first(self.temperature, config.temperature if config.do_sample else 0.0),
            top_p=_first(self.top_p, config.top_p),
            top_k=0 if top_k == -1 else top_k,
            min_p=_first(self.min_p, config.min_p),
            repetition_penalty=_first(self.repetition_penalty, config.repetition_penalty),
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            seed=self.seed,
            stop=tuple(stop for stop in _first(self.stop, config.stop_strings) if stop),
            stop_token_ids=tuple(_first(self.stop_token_ids, config.eos_token_id)),
            ignore_eos=self.ignore_eos,
        )


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def unsupported(param: str, detail: str = "") -> Exception:
    return invalid(f"{param} is not supported{': ' + detail if detail else ''}.", param, "unsupported_parameter")
