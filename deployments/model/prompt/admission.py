"""Checks a request against the model, and fills in what it left open."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.requests import Chat, GenerationRequest, Prompt
from deployments.engine.sequence import SamplingParams
from deployments.model.output.reply import Replies, Structure
from deployments.model.prompt.encoder import Encoded, PromptEncoder

DEFAULTED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
"""What a model's generation config can set for requests that do not."""


@dataclass(frozen=True)
class Limits:
    context: int
    prompt_tokens: int | None
    generation_tokens: int | None
    vocab_size: int


@dataclass(frozen=True)
class Defaults:
    sampling: dict[str, Any]
    max_tokens: int | None
    eos_token_ids: frozenset[int]
    truncate: bool


@dataclass(frozen=True)
class Plan:
    """One prompt, ready for the engine."""

    prompt: Encoded
    params: SamplingParams
    stops: tuple[str, ...]
    continues_prompt: bool
    """Whether the output carries on the prompt's text, rather than starting a message."""
    structure: Structure | None


class Admission:
    def __init__(
        self, encoder: PromptEncoder, replies: Replies, limits: Limits, defaults: Defaults
    ) -> None:
        self.encoder = encoder
        self.replies = replies
        self.limits = limits
        self._defaults = defaults

    def plan(self, request: GenerationRequest) -> Iterator[Plan]:
        """Raises RequestError for a request that the model cannot serve."""
        sampling, most = request.sampling, self._limits_of(request).generation_tokens
        require_known_ids(sampling.logit_bias, self.limits.vocab_size, "logit_bias")
        require_known_ids(sampling.stop_token_ids, self.limits.vocab_size, "stop_token_ids")
        if most and (sampling.max_tokens or 0) > most and not sampling.shorten_to_fit:
            name = _name(request, "max_tokens")
            raise invalid(
                f"{name} is {sampling.max_tokens}, but this model writes at most {most} tokens.",
                name,
            )
        return (self._plan_prompt(request, index) for index in range(len(request.prompts)))

    def _limits_of(self, request: GenerationRequest) -> Limits:
        """A load's options can only tighten the config's limits."""
        own, options = self.limits, request.load_options
        prompt = min(filter(None, (own.prompt_tokens, options.max_prompt_tokens)), default=None)
        reply = min(
            filter(None, (own.generation_tokens, options.max_generation_tokens)), default=None
        )
        return Limits(own.context, prompt, reply, own.vocab_size)

    def _plan_prompt(self, request: GenerationRequest, index: int) -> Plan:
        prompt, sampling = request.prompts[index], request.sampling
        encoded = self._fit(request, prompt)
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        if request.resume:
            accepted = request.resume.accepted.prompts[index]
            seed = accepted.seed
            if accepted.token_ids != encoded.token_ids:  # a template may write today's date
                encoded = Encoded(accepted.token_ids, media=encoded.media)
        is_chat = isinstance(prompt, Chat)
        return Plan(
            encoded,
            self._params(request, len(encoded.token_ids), seed),
            stops=sampling.stop
            + (self.encoder.template.stops if is_chat and not request.constraint else ()),
            continues_prompt=not isinstance(prompt, Chat) or prompt.continue_final_message,
            structure=self.replies.structure(
                prompt, encoded.token_ids, request.constraint, request.load_options.opens_thinking
            ),
        )

    def _fit(self, request: GenerationRequest, prompt: Prompt) -> Encoded:
        sampling, limits, param = (
            request.sampling,
            self._limits_of(request),
            _name(request, "prompt"),
        )
        fixed_reply = None if sampling.shorten_to_fit else sampling.max_tokens
        reply = max(1, sampling.min_tokens) if fixed_reply is None else fixed_reply
        room = min(
            limits.context - reply,
            limits.prompt_tokens or limits.context,
            request.truncate_to or limits.context,
        )
        encoded: Encoded | None
        if isinstance(prompt, list):
            require_known_ids(prompt, self.limits.vocab_size, param)
            encoded = Encoded(prompt)
        else:
            encoded = (
                None
                if self.encoder.surely_exceeds(prompt, max(room, 1))
                else self.encoder.encode(prompt)
            )
        if encoded and not encoded.token_ids:
            if self.encoder.bos_token_id is None:
                raise invalid(
                    f"{param} is empty, and this model has no token to start from.", param
                )
            encoded = Encoded([self.encoder.bos_token_id], "")
        if encoded and len(encoded.token_ids) <= room:
            return encoded
        truncate = self._defaults.truncate if request.truncate is None else request.truncate
        if room > 0 and (truncate or request.truncate_to):
            # Without max_tokens, cutting only as far as needed would leave the reply a single token.
            usual_reply = min(
                filter(None, (limits.generation_tokens, limits.context // 4, limits.context))
            )
            keep = room if fixed_reply is not None else min(room, limits.context - usual_reply)
            encoded = self.encoder.encode_end(prompt, keep)
            if len(encoded.token_ids) <= room:
                return encoded
        raise self._too_long(request, len(encoded.token_ids) if encoded else None, room, reply)

    def _too_long(
        self, request: GenerationRequest, length: int | None, room: int, reply: int
    ) -> RequestError:
        size = f"has {length} tokens" if length else f"has more than {max(room, 0)} tokens"
        if room == self.limits.context - reply:
            message = (
                f"This model's maximum context length is {self.limits.context} tokens, but the prompt {size} "
                f"and the reply needs room for {reply}."
            )
        else:
            message = f"The prompt {size}, but the limit is {room}."
        return invalid(message, _name(request, "prompt"), "context_length_exceeded")

    def _params(self, request: GenerationRequest, prompt_length: int, seed: int) -> SamplingParams:
        sampling, defaults, most = (
            request.sampling,
            self._defaults,
            self._limits_of(request).generation_tokens,
        )
        max_tokens = sampling.max_tokens
        if max_tokens is None:
            usual = defaults.max_tokens and max(defaults.max_tokens, sampling.min_tokens)
            max_tokens = min(filter(None, (self.limits.context - prompt_length, most or usual)))
        max_tokens = min(max_tokens, self.limits.context - prompt_length, most or max_tokens)
        if sampling.min_tokens > max_tokens:
            raise invalid(
                f"min_tokens is {sampling.min_tokens}, but the reply is limited to {max_tokens}.",
                "min_tokens",
            )
        chosen = {
            name: value
            for name in DEFAULTED_SAMPLING
            if (value := getattr(sampling, name)) is not None
        }
        eos_ids = (
            ()
            if sampling.ignore_eos
            else (i for i in defaults.eos_token_ids if 0 <= i < self.limits.vocab_size)
        )
        return SamplingParams(
            max_tokens=max_tokens,
            min_tokens=sampling.min_tokens,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=sampling.logit_bias,
            stop_token_ids=frozenset((*sampling.stop_token_ids, *eos_ids)),
            seed=seed,
            logprobs=request.logprobs,
            score_prompt=(request.echo or request.score_prompt) and request.logprobs is not None,
            **(defaults.sampling | chosen),
        )


def require_known_ids(token_ids: Collection[int], size: int, param: str) -> None:
    for token_id in (min(token_ids), max(token_ids)) if token_ids else ():
        if not 0 <= token_id < size:
            message = f"{param} has the token id {str(token_id)[:24]}; this model's ids run from 0 to {size - 1}."
            raise invalid(message, param)


def _name(request: GenerationRequest, field: str) -> str:
    return request.field_names.get(field, field)
