"""One stream of tokens being generated, and what it asks of the sampler."""

from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from deployments.contracts.events import FinishReason
from deployments.contracts.requests import Tenant
from deployments.kernels.types import OwnState

_ANYONE = Tenant()


@dataclass(frozen=True)
class SamplingParams:
    """A request's sampling with every default filled in."""

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[int, float] = field(default_factory=dict)
    stop_token_ids: frozenset[int] = frozenset()
    seed: int = 0
    logprobs: int | None = None
    score_prompt: bool = False


class Score(NamedTuple):
    """A token's logprob under the model, before penalties and temperature, and the likeliest tokens."""

    logprob: float
    top: list[tuple[int, float]]


class Sequence:
    """`computed`, the tokens whose keys and values are cached, chases `tokens`.

    Prefill, decode, prefix hits, preemption and resuming are only different gaps between the two.
    """

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        choice: int = 0,
        cache_scope: str = "",
        request: Hashable = None,
        tenant: Tenant = _ANYONE,
    ) -> None:
        self.request = self if request is None else request
        """Equal for the choices of one request."""
        self.tenant = tenant
        self.charged = 0
        """The positions that its tenant has been charged for."""
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.params = params
        self.choice = choice
        self.cache_scope = cache_scope
        self.computed = 0
        self.blocks: list[int] = []
        self.block_hashes: list[bytes] = []
        self.published_blocks = 0
        self.own_state = OwnState()
        self.awaits_token = False
        """Whether the last of `tokens` only holds the place of one that a running step is choosing."""
        self.cached_tokens: int | None = None
        """Tokens found in the prefix cache when first scheduled."""
        self.score_prompt = params.score_prompt
        self.prompt_scores: list[Score] = []
        """Entry i scores prompt token i + 1."""
        self.scheduled_at: float | None = None
        self.output_counts: Counter[int] = Counter()
        self.allowed: bytes | None = None
        """The tokens that may come next, one bit each, lowest first. Its owner may change it after each output."""

    @property
    def output_length(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def behind(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def unscored(self) -> range:
        """The positions whose logits are still needed for prompt logprobs."""
        return (
            range(len(self.prompt_scores), self.prompt_length - 1)
            if self.score_prompt
            else range(0)
        )

    @property
    def reusable_tokens(self) -> int:
        """How far a prefix hit may reach: up to the first position whose logits are needed."""
        return self.unscored.start if self.unscored else len(self.tokens) - 1

    @cached_property
    def _prompt_set(self) -> set[int]:
        return set(self.tokens[: self.prompt_length])

    @cached_property
    def seen(self) -> "array[int]":
        """Each distinct token once. Kept up to date from its first use, as a step cannot afford to rebuild it."""
        return array("q", self._prompt_set | self.output_counts.keys())

    def expect_token(self) -> None:
        self.tokens.append(0)
        self.awaits_token = True

    def append(self, token: int) -> FinishReason | None:
        if self.awaits_token:
            self.tokens.pop()
            self.awaits_token = False
        self.tokens.append(token)
        if (
            self.params.repetition_penalty != 1
            and token not in self._prompt_set
            and token not in self.output_counts
        ):
            self.seen.append(token)
        self.output_counts[token] += 1
        if token in self.params.stop_token_ids:
            return "stop"
        return "length" if self.output_length >= self.params.max_tokens else None
