"""The request fields that chat and completions share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from deployments.config import AnyCase
from deployments.contracts.failures import invalid
from deployments.contracts.requests import GenerationRequest, Prompt, Sampling
from deployments.ingress.api.common.fields import (
    Body,
    Choices,
    KeptTokens,
    LogitBias,
    Penalty,
    SamplingFields,
    Seed,
    Stops,
    StopTokenIds,
    TokenCount,
    parsed,
    require_few_choices,
)
from deployments.ingress.api.openai.constraints import ConstraintFields


class GenerationConfig(SamplingFields):
    """transformers' names for defaults, as `transformers serve` clients send them."""

    do_sample: bool = True
    max_new_tokens: TokenCount | None = None
    min_new_tokens: TokenCount = 0
    eos_token_id: StopTokenIds = []
    stop_strings: Stops = []
    num_beams: Literal[1] = 1


class StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(SamplingFields, ConstraintFields):
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Choices = 1
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    min_tokens: TokenCount | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: LogitBias = {}
    seed: Seed | None = None
    stop: Stops | None = None
    stop_token_ids: StopTokenIds | None = None
    ignore_eos: bool = False
    generation_config: Annotated[GenerationConfig, BeforeValidator(parsed)] = GenerationConfig()
    truncation: Annotated[Literal["auto", "disabled"], AnyCase] | None = None
    truncate_prompt_tokens: KeptTokens | None = None

    def to_request(
        self, prompts: list[Prompt], prompt_field: str, logprobs: int | None, echo: bool = False
    ) -> GenerationRequest:
        require_few_choices(len(prompts) * self.n)
        truncate = None if self.truncation is None else self.truncation == "auto"
        length_field = (
            "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"
        )
        return GenerationRequest(
            prompts=prompts,
            sampling=self._sampling(),
            constraint=self.constraint(),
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
            message = f"max_tokens ({self.max_tokens}) and max_completion_tokens ({self.max_completion_tokens}) disagree."
            raise invalid(message, "max_tokens")
        config = self.generation_config
        return Sampling(
            max_tokens=_first(self.max_completion_tokens, self.max_tokens, config.max_new_tokens),
            min_tokens=_first(self.min_tokens, config.min_new_tokens),
            temperature=_first(self.temperature, config.temperature if config.do_sample else 0.0),
            top_p=_first(self.top_p, config.top_p),
            top_k=_first(self.top_k, config.top_k),
            min_p=_first(self.min_p, config.min_p),
            repetition_penalty=_first(self.repetition_penalty, config.repetition_penalty),
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            seed=self.seed,
            stop=tuple(_first(self.stop, config.stop_strings)),
            stop_token_ids=tuple(_first(self.stop_token_ids, config.eos_token_id)),
            ignore_eos=self.ignore_eos,
        )


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
