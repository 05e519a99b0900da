"""The body of POST /generate, and its translation into one request for each item."""

import uuid
from collections import Counter
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PlainValidator

from deployments.config import NotBoolean
from deployments.contracts.failures import invalid
from deployments.contracts.requests import Constraint, GenerationRequest, Prompt, Sampling, Text
from deployments.ingress.api.common.fields import (
    MAX_CHOICES,
    Body,
    Choices,
    LogitBias,
    Penalty,
    SamplingFields,
    Schema,
    Seed,
    Stops,
    StopTokenIds,
    TokenCount,
    TopLogprobs,
    as_batch,
    at_most,
    only_constraint,
    require_few_choices,
)
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote


def _asks_for_nothing(given: Any) -> None:
    if any(given) if isinstance(given, list) else given:
        raise ValueError("is not supported")


Refused = Annotated[Any, BeforeValidator(_asks_for_nothing)]


class SamplingParams(SamplingFields):
    temperature: Annotated[float, Field(ge=0, le=100), NotBoolean] | None = None
    max_new_tokens: TokenCount | None = None
    min_new_tokens: TokenCount = 0
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: LogitBias = {}
    stop: Stops = []
    stop_token_ids: StopTokenIds = []
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    no_stop_trim: bool = False
    n: Choices = 1
    sampling_seed: Seed | None = None
    json_schema: Schema | None = None
    regex: str | None = None
    ebnf: str | None = None
    stop_regex: Refused = None
    structural_tag: Refused = None

    def constraint(self) -> Constraint | None:
        options = (
            Constraint("json_schema", self.json_schema, "json_schema"),
            Constraint("regex", self.regex, "regex"),
            Constraint("grammar", self.ebnf, "ebnf"),
        )
        return only_constraint(options)

    def sampling(self) -> Sampling:
        shared = {
            *SamplingFields.model_fields,
            "frequency_penalty",
            "presence_penalty",
            "logit_bias",
            "ignore_eos",
        }
        return Sampling(
            max_tokens=max(128, self.min_new_tokens)
            if self.max_new_tokens is None
            else self.max_new_tokens,
            shorten_to_fit=self.max_new_tokens is None,
            min_tokens=self.min_new_tokens,
            seed=self.sampling_seed,
            stop=tuple(self.stop),
            stop_token_ids=tuple(self.stop_token_ids),
            keep_stop=self.no_stop_trim,
            keep_special_tokens=not self.skip_special_tokens,
            **self.model_dump(include=shared),
        )


class ItemOptions(Body):
    """Each of these may be given once for all items, or as a list with one for each."""

    sampling_params: SamplingParams = SamplingParams()
    rid: Annotated[str, Field(max_length=256)] = ""
    return_logprob: bool = False
    logprob_start_len: Annotated[int, Field(ge=-1, lt=2**31), NotBoolean] = -1
    top_logprobs_num: TopLogprobs = 0


class Item(NamedTuple):
    rid: str
    options: ItemOptions
    request: GenerationRequest


def _prompts(kind: type) -> PlainValidator:
    def check(given: Any) -> Any:
        if not all(isinstance(prompt, kind) for prompt in as_batch(given)):
            raise ValueError(
                f"should be {'a string' if kind is str else 'a list of token ids'}, or a list of those"
            )
        return given

    one: Any = str if kind is str else list[int]
    return PlainValidator(check, json_schema_input_type=one | list[one])


PerItem = Annotated[Any, at_most(MAX_CHOICES)]


class GenerateBody(Body):
    model: str | None = None
    text: Annotated[Any, _prompts(str)] = None
    input_ids: Annotated[Any, _prompts(list)] = None
    stream: bool = False
    return_text_in_logprobs: bool = False
    sampling_params: PerItem = None
    rid: PerItem = None
    return_logprob: PerItem = None
    logprob_start_len: PerItem = None
    top_logprobs_num: PerItem = None
    custom_logit_processor: Refused = None
    input_embeds: Refused = None
    image_data: Refused = None
    audio_data: Refused = None
    video_data: Refused = None
    lora_path: Refused = None
    token_ids_logprob: Refused = None
    return_hidden_states: Refused = None
    session_params: Refused = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.text, list) or (
            self.input_ids is not None and isinstance(self.input_ids[0], list)
        )

    def to_items(self) -> list[Item]:
        if (self.text is None) == (self.input_ids is None):
            raise invalid("Give either text or input_ids.", "text")
        field = "input_ids" if self.text is None else "text"
        prompts = as_batch(getattr(self, field))
        for name in ItemOptions.model_fields:
            if isinstance(given := getattr(self, name), list) and len(given) != len(prompts):
                raise invalid(
                    f"{name} has {len(given)} entries, but {field} has {len(prompts)}.", name
                )
        items = [
            self._item(Text(each) if isinstance(each, str) else each, at, field)
            for at, each in enumerate(prompts)
        ]
        if repeated := [
            rid for rid, count in Counter(item.rid for item in items).items() if count > 1
        ]:
            raise invalid(f"rid {quote(repeated[0])} is given twice.", "rid")
        require_few_choices(sum(item.request.n for item in items))
        return items

    def _item(self, prompt: Prompt, index: int, field: str) -> Item:
        given = {name: getattr(self, name) for name in ItemOptions.model_fields}
        options = validate(
            {k: v[index] if isinstance(v, list) else v for k, v in given.items()}, ItemOptions
        )
        rid, params = options.rid or uuid.uuid4().hex, options.sampling_params
        request = GenerationRequest(
            prompts=[prompt],
            sampling=params.sampling(),
            constraint=params.constraint(),
            n=params.n,
            logprobs=options.top_logprobs_num if options.return_logprob else None,
            score_prompt=options.logprob_start_len >= 0,
            stream=self.stream,
            field_names={"prompt": field, "max_tokens": "max_new_tokens"},
        )
        shares_rid = self.is_list and isinstance(self.rid, str) and options.rid
        return Item(f"{rid}_{index}" if shares_rid else rid, options, request)
