"""The request fields that chat and completions share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from deployments.contracts.failures import invalid
from deployments.contracts.requests import GenerationRequest, Prompt, Sampling
from deployments.ingress.api.common.constraints import ConstraintFields
from deployments.ingress.api.common.fields import (
    Body,
    ChoiceCount,
    KeptTokens,
    LogitBias,
    Penalty,
    ReplyLimit,
    SamplingFields,
    Seed,
    Stops,
    StopTokenIds,
    TokenCount,
    TruncationMode,
    parse_if_string,
    wants_truncation,
)
from deployments.ingress.api.common.prompts import check_choice_count


class TransformersDefaults(SamplingFields):
    """Values for fields that the request leaves out, as `transformers serve` clients send them."""

    do_sample: bool = True
    max_new_tokens: ReplyLimit = None
    min_new_tokens: TokenCount = 0
    eos_token_id: StopTokenIds = []
    stop_strings: Stops = []
    num_beams: Literal[1] = 1


class StreamOptions(Body):
    """Settings that apply only to a streamed reply."""

    include_usage: bool = False


class GenerationBody(SamplingFields, ConstraintFields):
    """The base of the chat and completions bodies: all but the prompt and the logprobs."""

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: ChoiceCount = 1
    max_tokens: ReplyLimit = None
    max_completion_tokens: ReplyLimit = None
    min_tokens: TokenCount | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: LogitBias = {}
    seed: Seed | None = None
    stop: Stops | None = None
    stop_token_ids: StopTokenIds | None = None
    ignore_eos: bool = False
    generation_config: Annotated[TransformersDefaults, BeforeValidator(parse_if_string)] = (
        TransformersDefaults()
    )
    truncation: TruncationMode | None = None
    truncate_prompt_tokens: KeptTokens | None = None

    def request_for(
        self, prompts: list[Prompt], prompt_field: str, logprobs: int | None, echo: bool = False
    ) -> GenerationRequest:
        """`prompt_field` is the body's name for the prompts, which error messages use."""
        check_choice_count(len(prompts) * self.n)
        truncate = wants_truncation(self.truncation)
        truncate_to = None
        if self.truncate_prompt_tokens is not None:
            truncate = True
            if self.truncate_prompt_tokens != -1:
                truncate_to = self.truncate_prompt_tokens
        length_field = "max_tokens"
        if self.max_completion_tokens is not None:
            length_field = "max_completion_tokens"
        return GenerationRequest(
            prompts=prompts,
            sampling=self._sampling(),
            constraint=self.constraint(),
            n=self.n,
            logprobs=logprobs,
            echo=echo,
            stream=self.stream,
            truncate=truncate,
            truncate_to=truncate_to,
            field_names={"prompt": prompt_field, "max_tokens": length_field},
        )

    def _sampling(self) -> Sampling:
        defaults = self.generation_config
        default_temperature = defaults.temperature if defaults.do_sample else 0.0
        return Sampling(
            max_tokens=_or_default(self._length_limit(), defaults.max_new_tokens),
            min_tokens=_or_default(self.min_tokens, defaults.min_new_tokens),
            temperature=_or_default(self.temperature, default_temperature),
            top_p=_or_default(self.top_p, defaults.top_p),
            top_k=_or_default(self.top_k, defaults.top_k),
            min_p=_or_default(self.min_p, defaults.min_p),
            repetition_penalty=_or_default(self.repetition_penalty, defaults.repetition_penalty),
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            seed=self.seed,
            stop=tuple(_or_default(self.stop, defaults.stop_strings)),
            stop_token_ids=tuple(_or_default(self.stop_token_ids, defaults.eos_token_id)),
            ignore_eos=self.ignore_eos,
        )

    def _length_limit(self) -> int | None:
        """OpenAI has two names for the limit on the reply's length. Both may be given if equal."""
        if self.max_completion_tokens is None:
            return self.max_tokens
        if self.max_tokens not in (None, self.max_completion_tokens):
            message = (
                f"max_tokens ({self.max_tokens}) and "
                f"max_completion_tokens ({self.max_completion_tokens}) disagree."
            )
            raise invalid(message, "max_tokens")
        return self.max_completion_tokens


def _or_default(value: Any, default: Any) -> Any:
    return default if value is None else value
