"""Checks a request against the model's limits, and fills in what the request left open."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Chat, GenerationRequest, Prompt, Sampling
from deployments.engine.sequence import SamplingParams
from deployments.model.output.planning import ReplyPlan, ReplyPlanner
from deployments.model.prompt.encoder import Encoded, PromptEncoder

DEFAULTED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
"""The sampling settings for which a model can have defaults of its own."""


@dataclass(frozen=True)
class Limits:
    """A model's limits, in tokens. None means that only the context limits that length."""

    context: int
    prompt_tokens: int | None
    generation_tokens: int | None
    vocab_size: int


@dataclass(frozen=True)
class Defaults:
    """What a model uses where a request does not say."""

    sampling: dict[str, Any]
    max_tokens: int | None
    eos_token_ids: frozenset[int]
    truncate: bool


@dataclass(frozen=True)
class Plan:
    """One prompt of a request, ready for the engine."""

    prompt: Encoded
    params: SamplingParams
    stops: tuple[str, ...]
    continues_prompt: bool
    """Whether the output carries on the prompt's text, and does not start a new message."""
    structure: ReplyPlan | None
    """How to parse and constrain the replies, or None if they are free text."""


class Admission:
    """Turns the requests for one model into `Plan`s, or refuses them."""

    def __init__(
        self, encoder: PromptEncoder, replies: ReplyPlanner, limits: Limits, defaults: Defaults
    ) -> None:
        self.encoder = encoder
        self.replies = replies
        self.limits = limits
        self._defaults = defaults

    def plan(self, request: GenerationRequest) -> Iterator[Plan]:
        """Plans each prompt when the iterator reaches it, so that a caller can stop early.

        Both this call and the iterator raise RequestError for what the model cannot serve.
        """
        sampling = request.sampling
        limits = self._limits_for(request)
        require_known_ids(sampling.logit_bias, limits.vocab_size, "logit_bias")
        require_known_ids(sampling.stop_token_ids, limits.vocab_size, "stop_token_ids")
        asked = _exact_max_tokens(sampling)
        allowed = limits.generation_tokens
        if asked and allowed and asked > allowed:
            param = _client_name(request, "max_tokens")
            message = f"{param} is {asked}, but this model writes at most {allowed} tokens."
            raise invalid(message, param)
        return (self._plan_prompt(request, limits, index) for index in range(len(request.prompts)))

    def _limits_for(self, request: GenerationRequest) -> Limits:
        """The options that an admin gave when loading the model can only tighten its limits."""
        limits = self.limits
        options = request.load_options
        return replace(
            limits,
            prompt_tokens=_tighter(limits.prompt_tokens, options.max_prompt_tokens),
            generation_tokens=_tighter(limits.generation_tokens, options.max_generation_tokens),
        )

    def _plan_prompt(self, request: GenerationRequest, limits: Limits, index: int) -> Plan:
        prompt = request.prompts[index]
        sampling = request.sampling
        encoded = self._encode_to_fit(request, limits, prompt)
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        if request.resume:
            accepted = request.resume.accepted.prompts[index]
            seed = accepted.seed
            # A template that writes the date can render differently from the first time.
            if accepted.token_ids != encoded.token_ids:
                encoded = Encoded(accepted.token_ids, media=encoded.media)
        params = self._sampling_params(request, limits, len(encoded.token_ids), seed)

        stops = sampling.stop
        if isinstance(prompt, Chat) and not request.constraint:
            stops += self.encoder.template.stops
        continues_prompt = not isinstance(prompt, Chat) or prompt.continue_final_message
        reply_plan = self.replies.plan(
            prompt, encoded.token_ids, request.constraint, request.load_options.opens_thinking
        )
        return Plan(encoded, params, stops, continues_prompt, reply_plan)

    def _encode_to_fit(self, request: GenerationRequest, limits: Limits, prompt: Prompt) -> Encoded:
        """Encodes a prompt that leaves room for the reply, truncating it if that is allowed."""
        param = _client_name(request, "prompt")
        reply_tokens = _exact_max_tokens(request.sampling)
        if reply_tokens is None:
            reply_tokens = max(1, request.sampling.min_tokens)
        room = min(
            limits.context - reply_tokens,
            limits.prompt_tokens or limits.context,
            request.truncate_to or limits.context,
        )
        truncate_to = self._truncation_length(request, limits, room)

        encoded: Encoded | None = None
        if isinstance(prompt, list):
            require_known_ids(prompt, limits.vocab_size, param)
            encoded = Encoded(prompt)
        elif not self.encoder.surely_exceeds(prompt, max(room, 1)):
            encoded = self.encoder.encode(prompt)
        if encoded and not encoded.token_ids:
            encoded = self._empty_prompt(param)
        if truncate_to is not None and (encoded is None or len(encoded.token_ids) > room):
            encoded = self.encoder.encode_end(prompt, truncate_to)
        if encoded and len(encoded.token_ids) <= room:
            return encoded
        raise self._too_long(encoded, room, reply_tokens, param)

    def _truncation_length(
        self, request: GenerationRequest, limits: Limits, room: int
    ) -> int | None:
        """The length to cut a prompt to if it exceeds `room`, or None if it may not be cut."""
        truncate = self._defaults.truncate if request.truncate is None else request.truncate
        if room <= 0 or not (truncate or request.truncate_to):
            return None
        if _exact_max_tokens(request.sampling) is not None:
            return room
        # Without max_tokens, a prompt cut only to `room` would leave the reply a single token.
        usual_reply = _tighter(limits.generation_tokens, limits.context // 4) or limits.context
        return min(room, limits.context - usual_reply)

    def _empty_prompt(self, param: str) -> Encoded:
        """A model needs one token to predict the next from, so an empty prompt becomes BOS."""
        if self.encoder.bos_token_id is None:
            raise invalid(f"{param} is empty, and this model has no token to start from.", param)
        return Encoded([self.encoder.bos_token_id], text="")

    def _too_long(
        self, encoded: Encoded | None, room: int, reply_tokens: int, param: str
    ) -> RequestError:
        """`encoded` is None if the prompt was too long to be worth encoding."""
        size = str(len(encoded.token_ids)) if encoded else f"more than {max(room, 0)}"
        context = self.limits.context
        if room == context - reply_tokens:
            message = (
                f"This model's maximum context length is {context} tokens, but the prompt has "
                f"{size} tokens and the reply needs room for {reply_tokens}."
            )
        else:
            message = f"The prompt has {size} tokens, but the limit is {room}."
        return invalid(message, param, "context_length_exceeded")

    def _sampling_params(
        self, request: GenerationRequest, limits: Limits, prompt_length: int, seed: int
    ) -> SamplingParams:
        sampling = request.sampling
        settings = dict(self._defaults.sampling)
        for name in DEFAULTED_SAMPLING:
            if getattr(sampling, name) is not None:
                settings[name] = getattr(sampling, name)
        stop_token_ids = set(sampling.stop_token_ids)
        if not sampling.ignore_eos:
            eos_ids = self._defaults.eos_token_ids
            stop_token_ids.update(token for token in eos_ids if 0 <= token < limits.vocab_size)
        reports_prompt = request.echo or request.score_prompt
        return SamplingParams(
            max_tokens=self._max_tokens(sampling, limits, prompt_length),
            min_tokens=sampling.min_tokens,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=sampling.logit_bias,
            stop_token_ids=frozenset(stop_token_ids),
            seed=seed,
            logprobs=request.logprobs,
            score_prompt=reports_prompt and request.logprobs is not None,
            **settings,
        )

    def _max_tokens(self, sampling: Sampling, limits: Limits, prompt_length: int) -> int:
        """The reply's length limit. The operator's limit replaces the checkpoint's default."""
        bounds = [limits.context - prompt_length]
        if limits.generation_tokens:
            bounds.append(limits.generation_tokens)
        if sampling.max_tokens is not None:
            bounds.append(sampling.max_tokens)
        elif self._defaults.max_tokens and not limits.generation_tokens:
            bounds.append(max(self._defaults.max_tokens, sampling.min_tokens))
        max_tokens = min(bounds)
        if sampling.min_tokens > max_tokens:
            raise invalid(
                f"min_tokens is {sampling.min_tokens}, but the reply is limited to {max_tokens}.",
                "min_tokens",
            )
        return max_tokens


def require_known_ids(token_ids: Collection[int], size: int, param: str) -> None:
    """Refuses token ids outside a vocabulary of this size, naming the request's field `param`."""
    if not token_ids:
        return
    for token_id in (min(token_ids), max(token_ids)):
        if not 0 <= token_id < size:
            # A JSON integer can have thousands of digits, too many to repeat in a message.
            shown = str(token_id)[:24]
            raise invalid(
                f"{param} has the token id {shown}; this model's ids run from 0 to {size - 1}.",
                param,
            )


def _exact_max_tokens(sampling: Sampling) -> int | None:
    """The request's `max_tokens`, unless the request has none or lets it be lowered."""
    return None if sampling.shorten_to_fit else sampling.max_tokens


def _tighter(first: int | None, second: int | None) -> int | None:
    """The smaller of two limits, where None and 0 stand for no limit."""
    return min((limit for limit in (first, second) if limit), default=None)


def _client_name(request: GenerationRequest, field: str) -> str:
    """What the client's protocol calls one of the request's fields."""
    return request.field_names.get(field, field)
