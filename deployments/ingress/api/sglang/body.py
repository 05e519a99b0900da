"""The body of POST /generate, and its translation into one request for each prompt."""

import uuid
from collections import Counter
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PlainValidator

from deployments.contracts.failures import invalid
from deployments.contracts.requests import GenerationRequest, Sampling, Text
from deployments.ingress.api.common.constraints import ConstraintFields, WithoutConstraints
from deployments.ingress.api.common.fields import (
    MAX_CHOICES,
    Body,
    ChoiceCount,
    LogitBias,
    Penalty,
    ReplyLimit,
    SamplingFields,
    Seed,
    Stops,
    StopTokenIds,
    TokenCount,
    TopLogprobs,
    at_most,
)
from deployments.ingress.api.common.prompts import as_prompt_list, check_choice_count
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote
from deployments.validation import NotBoolean

_DEFAULT_MAX_NEW_TOKENS = 128


def _refuse_unless_empty(given: Any) -> None:
    """SGLang's clients send the fields that they do not use as null, or as a list of nulls."""
    is_used = any(given) if isinstance(given, list) else bool(given)
    if is_used:
        raise ValueError("is not supported")


def _prompts_of_type(prompt_type: type, description: str, documented_as: Any) -> PlainValidator:
    """Accepts one prompt of the given type or a list of them, and leaves the value as it is."""

    def check(given: Any) -> Any:
        if not all(isinstance(prompt, prompt_type) for prompt in as_prompt_list(given)):
            raise ValueError(f"should be {description}, or a list of those")
        return given

    return PlainValidator(check, json_schema_input_type=documented_as)


_Unsupported = Annotated[Any, BeforeValidator(_refuse_unless_empty)]
_Texts = Annotated[Any, _prompts_of_type(str, "a string", str | list[str])]
_IdLists = Annotated[
    Any, _prompts_of_type(list, "a list of token ids", list[int] | list[list[int]])
]
_PerItem = Annotated[Any, at_most(MAX_CHOICES)]
"""A field of `ItemOptions`, given once for all prompts or as a list with a value for each."""


class SglangSamplingParams(SamplingFields, ConstraintFields):
    """The `sampling_params` of one prompt."""

    temperature: Annotated[float, Field(ge=0, le=100), NotBoolean] | None = None
    max_new_tokens: ReplyLimit = None
    min_new_tokens: TokenCount = 0
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: LogitBias = {}
    stop: Stops = []
    stop_token_ids: StopTokenIds = []
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    no_stop_trim: bool = False
    n: ChoiceCount = 1
    sampling_seed: Seed | None = None
    stop_regex: _Unsupported = None
    structural_tag: _Unsupported = None

    def sampling(self) -> Sampling:
        max_tokens = self.max_new_tokens
        if "max_new_tokens" not in self.model_fields_set:
            max_tokens = max(_DEFAULT_MAX_NEW_TOKENS, self.min_new_tokens)
        return replace(
            self.common_sampling(),
            max_tokens=max_tokens,
            # A default that does not fit the context is no mistake of the client's.
            shorten_to_fit=self.max_new_tokens is None,
            min_tokens=self.min_new_tokens,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            seed=self.sampling_seed,
            stop=tuple(self.stop),
            stop_token_ids=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            keep_stop=self.no_stop_trim,
            keep_special_tokens=not self.skip_special_tokens,
        )


class ItemOptions(Body):
    """The fields that can differ between the prompts of one request."""

    sampling_params: SglangSamplingParams = SglangSamplingParams()
    rid: Annotated[str, Field(max_length=256)] = ""
    return_logprob: bool = False
    logprob_start_len: Annotated[int, Field(ge=-1, lt=2**31), NotBoolean] = -1
    """The position of the first prompt token whose logprob is reported. -1 reports none."""
    top_logprobs_num: TopLogprobs = 0


class BatchItem(NamedTuple):
    """One prompt of a request. `rid` is the id by which replies and /abort_request name it."""

    rid: str
    options: ItemOptions
    request: GenerationRequest


class GenerateBody(WithoutConstraints):
    """A request to continue one prompt or several, without a chat template."""

    model: str | None = None
    text: _Texts = None
    input_ids: _IdLists = None
    stream: bool = False
    return_text_in_logprobs: bool = False
    sampling_params: _PerItem = None
    rid: _PerItem = None
    return_logprob: _PerItem = None
    logprob_start_len: _PerItem = None
    top_logprobs_num: _PerItem = None
    custom_logit_processor: _Unsupported = None
    input_embeds: _Unsupported = None
    image_data: _Unsupported = None
    audio_data: _Unsupported = None
    video_data: _Unsupported = None
    lora_path: _Unsupported = None
    token_ids_logprob: _Unsupported = None
    return_hidden_states: _Unsupported = None
    session_params: _Unsupported = None

    @property
    def is_batch(self) -> bool:
        """Whether the prompts were given as a list, even a list of one."""
        if self.input_ids is not None:
            return isinstance(self.input_ids[0], list)
        return isinstance(self.text, list)

    @property
    def _prompt_field(self) -> str:
        return "input_ids" if self.text is None else "text"

    def to_items(self) -> list[BatchItem]:
        if (self.text is None) == (self.input_ids is None):
            raise invalid("Give either text or input_ids.", "text")
        prompts = as_prompt_list(getattr(self, self._prompt_field))
        given_options = {name: getattr(self, name) for name in ItemOptions.model_fields}
        self._check_list_lengths(given_options, len(prompts))
        items = []
        for index, prompt in enumerate(prompts):
            options = _options_of_item(given_options, index)
            request = self._request(prompt, options)
            items.append(BatchItem(self._rid(options, index), options, request))
        for rid, count in Counter(item.rid for item in items).items():
            if count > 1:
                raise invalid(f"rid {quote(rid)} is given twice.", "rid")
        check_choice_count(sum(item.request.n for item in items))
        return items

    def _check_list_lengths(self, given_options: dict[str, Any], prompt_count: int) -> None:
        for name, given in given_options.items():
            if isinstance(given, list) and len(given) != prompt_count:
                field = self._prompt_field
                message = f"{name} has {len(given)} entries, but {field} has {prompt_count}."
                raise invalid(message, name)

    def _rid(self, options: ItemOptions, index: int) -> str:
        if not options.rid:
            return uuid.uuid4().hex
        if self.is_batch and isinstance(self.rid, str):  # The whole batch was given one rid.
            return f"{options.rid}_{index}"
        return options.rid

    def _request(self, prompt: str | list[int], options: ItemOptions) -> GenerationRequest:
        params = options.sampling_params
        return GenerationRequest(
            prompts=[Text(prompt) if isinstance(prompt, str) else prompt],
            sampling=params.sampling(),
            constraint=params.constraint(),
            n=params.n,
            logprobs=options.top_logprobs_num if options.return_logprob else None,
            score_prompt=options.logprob_start_len >= 0,
            stream=self.stream,
            field_names={"prompt": self._prompt_field, "max_tokens": "max_new_tokens"},
        )


def _options_of_item(given_options: dict[str, Any], index: int) -> ItemOptions:
    values = {}
    for name, given in given_options.items():
        values[name] = given[index] if isinstance(given, list) else given
    return validate(values, ItemOptions)
