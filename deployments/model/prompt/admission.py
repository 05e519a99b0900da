"""Checks a request against the model's limits, and fills in what the request left open."""

import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from deployments.contracts.failures import Overflow, RequestError, invalid
from deployments.contracts.requests import Chat, GenerationRequest, Prompt, Sampling, Text
from deployments.engine.sequence import SamplingParams
from deployments.model.output.planning import ReplyPlan, ReplyPlanner
from deployments.model.prompt.encoder import Encoded, PromptEncoder
from deployments.model.prompt.oversize import OversizeError
from deployments.model.workers import Job

DEFAULTED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
"""The sampling settings for which a model can have defaults of its own."""

MAX_REQUEST_TOKENS = 2**21
"""The most tokens in all the prompts or inputs of one request, unless the context is longer."""

# Each choice holds its own copy of its prompt's ids, which takes less memory than the prompt does.
_COPIED_TOKENS_FACTOR = 8
# A prompt of up to about this many tokens is tokenized even if it cannot fit, so that the error can
# give its exact length.
_ALWAYS_COUNTED_TOKENS = 2**14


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


class TokenTotal:
    """Adds up the tokens of one request's prompts or inputs, and refuses too large a sum."""

    def __init__(self, context: int, param: str, choices: int = 1) -> None:
        self._limit = max(MAX_REQUEST_TOKENS, context)
        self._copies_limit = max(_COPIED_TOKENS_FACTOR * MAX_REQUEST_TOKENS, choices * context)
        self._param = param
        self._choices = choices
        self._total = 0

    def add(self, tokens: int) -> None:
        self._total += tokens
        if self._total > self._limit:
            problem = f"more than {self._limit} tokens in all"
        elif self._total * self._choices > self._copies_limit:
            problem = (
                f"more than {self._copies_limit} tokens, "
                f"counting a prompt once for each of its {self._choices} choices"
            )
        else:
            return
        raise invalid(f"{self._param} has {problem}. Send it in several requests.", self._param)


class Admission:
    """Turns the requests for one model into `Plan`s, or refuses them."""

    def __init__(
        self, encoder: PromptEncoder, replies: ReplyPlanner, limits: Limits, defaults: Defaults
    ) -> None:
        self.encoder = encoder
        self.replies = replies
        self.limits = limits
        self._defaults = defaults

    def plan(self, request: GenerationRequest) -> Iterator[Job[Plan]]:
        """Returns a job for each prompt, which makes that prompt's plan.

        Both this call and the jobs raise RequestError for what the model cannot serve.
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
        total = TokenTotal(limits.context, _client_name(request, "prompt"), request.n)
        # A reply's plan depends on its prompt only if that is a chat. Other prompts share one
        # plan, so that a large constraint is not read again for each of them.
        plain_reply = cache(lambda: self.replies.plan([], [], request.constraint))
        return (
            self._plan_prompt(request, limits, index, total, plain_reply)
            for index in range(len(request.prompts))
        )

    def _limits_for(self, request: GenerationRequest) -> Limits:
        """The options that an admin gave when loading the model can only tighten its limits."""
        limits = self.limits
        options = request.load_options
        return replace(
            limits,
            prompt_tokens=_tighter(limits.prompt_tokens, options.max_prompt_tokens),
            generation_tokens=_tighter(limits.generation_tokens, options.max_generation_tokens),
        )

    def _plan_prompt(
        self,
        request: GenerationRequest,
        limits: Limits,
        index: int,
        total: TokenTotal,
        plain_reply: Callable[[], ReplyPlan | None],
    ) -> Job[Plan]:
        prompt = request.prompts[index]
        sampling = request.sampling
        encoded = yield from self._encode_to_fit(request, limits, prompt)
        total.add(len(encoded.token_ids))
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        if request.resume:
            accepted = request.resume.accepted.prompts[index]
            seed = accepted.seed
            # A template that writes the date can render differently from the first time.
            if accepted.token_ids != encoded.token_ids:
                encoded = Encoded(accepted.token_ids, media=encoded.media)
        params = self._sampling_params(request, limits, len(encoded.token_ids), seed)
        if isinstance(prompt, Text) and prompt.suffix and not sampling.ignore_eos:
            end_ids = params.stop_token_ids | self.encoder.infilling.end_ids
            params = replace(params, stop_token_ids=end_ids)

        stops = sampling.stop
        if isinstance(prompt, Chat) and not request.constraint:
            stops += self.encoder.template.stops
        continues_prompt = not isinstance(prompt, Chat) or prompt.continue_final_message
        if isinstance(prompt, Chat):
            reply_plan = self.replies.plan(
                prompt,
                encoded.token_ids,
                request.constraint,
                request.load_options.opens_thinking,
                sampling.thinking_budget,
            )
        else:
            reply_plan = plain_reply()
        return Plan(encoded, params, stops, continues_prompt, reply_plan)

    def _encode_to_fit(
        self, request: GenerationRequest, limits: Limits, prompt: Prompt
    ) -> Job[Encoded]:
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

        if isinstance(prompt, list):
            require_known_ids(prompt, limits.vocab_size, param)
        try:
            encoded = yield from self._encode(prompt, room, truncate_to)
        except OversizeError as error:
            raise self._too_long(str(error), room, reply_tokens, param) from None
        if not encoded.token_ids:
            encoded = self._empty_prompt(param)
        if len(encoded.token_ids) > room:
            overflow = Overflow(len(encoded.token_ids), room)
            refusal = self._too_long(f"{overflow.tokens} tokens", room, reply_tokens, param)
            raise RequestError(replace(refusal.failure, overflow=overflow))
        return encoded

    def _encode(self, prompt: Prompt, room: int, truncate_to: int | None) -> Job[Encoded]:
        """Encodes a prompt. One that exceeds `room` is cut, if there is a length to cut it to."""
        if isinstance(prompt, list):
            if truncate_to and len(prompt) > room:
                return self.encoder.keep_end(prompt, truncate_to)
            return Encoded(prompt)
        if truncate_to:
            whole = yield from self.encoder.encode_if_fits(prompt, room)
            if whole:
                return whole
            if not isinstance(prompt, Chat):
                return (yield from self.encoder.encode_end(prompt, truncate_to))
            prompt = yield from self.encoder.latest_turns(prompt, truncate_to)
        return (yield from self.encoder.encode(prompt, max(room, _ALWAYS_COUNTED_TOKENS)))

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

    def _too_long(self, size: str, room: int, reply_tokens: int, param: str) -> RequestError:
        """`size` is the prompt's length with its unit, such as "9000 tokens"."""
        context = self.limits.context
        if room == context - reply_tokens:
            message = (
                f"This model's maximum context length is {context} tokens, but the prompt has "
                f"{size} and the reply needs room for {reply_tokens}."
            )
        else:
            message = f"The prompt has {size}, but the limit is {room} tokens."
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
