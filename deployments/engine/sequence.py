"""One stream of tokens being generated, and what that stream asks of the sampler."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import torch

from deployments.contracts.events import FinishReason
from deployments.contracts.requests import Tenant
from deployments.engine.images.prompt import ImagePiece, PromptImages
from deployments.kernels.batch import OwnState
from deployments.kernels.draws import NO_TOKEN

_DEFAULT_TENANT = Tenant()
_PLACEHOLDER_TOKEN = 0


@dataclass(frozen=True)
class SamplingParams:
    """A request's sampling settings, with every default filled in."""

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
    """How many of the likeliest tokens to report beside each token. None reports no logprobs."""
    score_prompt: bool = False
    """Whether the prompt's own tokens get logprobs too."""


class Score(NamedTuple):
    """A token's logprob under the model, before penalties and temperature."""

    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens at the same position, as (token id, logprob), likeliest first."""


class LoadedAdapter(NamedTuple):
    """A LoRA adapter that stays in one of the runner's slots for as long as a sequence runs."""

    version: str
    """Names the weights. A slot does not, as it holds other adapters at other times."""
    slot: int


class Sequence:
    """A prompt, the tokens generated after it, and how much of both the KV cache holds.

    The engine's whole job is to move `computed` up to the length of `tokens`. Prefill, decode, a
    prefix cache hit and resuming after a preemption differ only in the size of that gap.
    """

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        choice: int = 0,
        cache_scope: str = "",
        request: Hashable = None,
        tenant: Tenant = _DEFAULT_TENANT,
        images: PromptImages | None = None,
        adapter: LoadedAdapter | None = None,
    ) -> None:
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.longest = len(prompt) + params.max_tokens
        """The length at which the sequence ends, unless a stop token comes first."""
        self.params = params
        self.stop_token_ids = _shared(frozenset(params.stop_token_ids))
        self.choice = choice
        """Which of a prompt's `n` choices this sequence is. Each draws its own random numbers."""
        self.cache_scope = cache_scope
        """Sequences share cached prefixes only with sequences of the same scope."""
        self.request = self if request is None else request
        """A key that is equal for all the sequences of one request."""
        self.tenant = tenant
        self.images = images
        self.adapter = adapter

        # The scheduler keeps the following attributes up to date.
        self.computed = 0
        """How many leading tokens have their keys and values in the KV cache."""
        self.charged = 0
        """How many leading tokens the tenant has been charged for, which happens only once."""
        self.blocks: list[int] = []
        """The KV cache blocks that this sequence holds. The list is empty unless it is running."""
        self.steady_until = 0
        """A token before this position can be decoded with no change to the cache's accounts."""
        self.block_hashes: list[bytes] = []
        self.published_blocks = 0
        """How many leading blocks have been offered to the prefix cache."""
        self.cached_tokens: int | None = None
        """How many tokens were found in the prefix cache when the sequence was first scheduled."""
        self.own_state = OwnState()

        # The engine keeps the following attributes up to date.
        self.scheduled_at: float | None = None
        self.awaits_token = False
        """Whether `tokens` ends in a placeholder for the token that a running step is sampling."""
        self.reported = len(prompt)
        """How many leading tokens the submitter has, from the prompt or from outputs."""
        self.image_features: dict[ImagePiece, torch.Tensor] = {}
        """The encoded pieces of images that its next chunk may reach."""
        self.prompt_scores: list[Score] = []
        """Entry i scores prompt token i + 1. The list grows as steps compute the prompt."""

        # The code that submitted the sequence may change the following attributes.
        self.score_prompt = params.score_prompt
        self.allowed: bytes | None = None
        """A bit mask of the tokens that may come next, lowest first. None allows every token."""
        self.may_gather = False
        """Whether several tokens may come in one output, which then has no scores."""
        self.follows_grammar = False
        """Whether `allowed` is set anew after each of the sequence's outputs."""
        self.awaits_mask = False
        """While another thread works out `allowed`, no token is drawn for the sequence."""

    @property
    def output_length(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def behind(self) -> int:
        """How many known tokens are still to be computed. A decoding sequence is behind by one."""
        return len(self.tokens) - self.computed

    @property
    def next_unencoded_piece(self) -> ImagePiece | None:
        """The first piece of an image that is still to be computed, and has no features yet."""
        if self.images is None:
            return None
        ahead = self.images.pieces_between(self.computed, self.prompt_length)
        return next((piece for piece in ahead if piece not in self.image_features), None)

    @property
    def computable(self) -> int:
        """How many leading tokens could be computed now: all, unless an image must come first."""
        piece = self.next_unencoded_piece
        if piece is None:
            return len(self.tokens)
        return max(self.computed, piece.span.start)

    @property
    def unscored(self) -> range:
        """The positions whose logits are still needed for prompt logprobs."""
        if not self.score_prompt:
            return range(0)
        return range(len(self.prompt_scores), self.prompt_length - 1)

    def unscored_between(self, start: int, end: int) -> range:
        """The part of `unscored` that lies from position `start` up to `end`."""
        unscored = self.unscored
        if not unscored:
            return unscored
        return range(max(start, unscored.start), min(end, unscored.stop))

    @property
    def reusable_tokens(self) -> int:
        """How far a prefix cache hit may reach: to the first position whose logits are needed."""
        if self.unscored:
            return self.unscored.start
        return len(self.tokens) - 1

    def append(self, token: int) -> FinishReason | None:
        """Adds a token that the submitter has. Returns the reason if it ends the sequence."""
        self.tokens.append(token)
        self.reported = len(self.tokens)
        return self.finish_reason()

    def finish_reason(self) -> FinishReason | None:
        """Why the newest token ends the sequence, if it does."""
        if self.tokens[-1] in self.stop_token_ids:
            return "stop"
        if len(self.tokens) >= self.longest:
            return "length"
        return None


@lru_cache(maxsize=8)
def _shared(token_ids: frozenset[int]) -> frozenset[int]:
    """Gives equal sets one object, which stays in the CPU's cache while a batch is checked."""
    return token_ids


def expect_tokens(sequences: list[Sequence]) -> None:
    """Adds a placeholder to each, so that the next step can be planned before a token is known."""
    for sequence in sequences:
        sequence.tokens.append(_PLACEHOLDER_TOKEN)
        sequence.awaits_token = True


def settle_tokens(sequences: list[Sequence], tokens: list[int]) -> None:
    """Replaces each placeholder with its token. It stays where a draw failed."""
    for sequence, token in zip(sequences, tokens, strict=True):
        if token != NO_TOKEN:
            sequence.tokens[-1] = token
        sequence.awaits_token = False


def nothing_indivisible(sequence: Sequence, cut: int) -> range:
    """For a runner on which a prompt can be cut into chunks at any position."""
    return range(0)
