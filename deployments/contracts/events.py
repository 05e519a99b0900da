"""What a replica sends back. Every protocol translates these into its replies.

The events are a generation's whole state: `Accepted` and the tokens of the deltas received so far
are enough to continue it on any replica of the same weights (see `Resume` in requests.py).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from deployments.contracts.failures import Failure

FinishReason = Literal["stop", "length", "tool_calls"]

MOST_TOKENS_PER_EVENT = 512
"""Pickling and unpickling an event pause every other stream, so a large reply travels in parts."""


@dataclass(frozen=True)
class AcceptedPrompt:
    """One prompt as the replica tokenized it, and the seed that its choices sample with."""

    token_ids: list[int]
    seed: int


@dataclass(frozen=True)
class Accepted:
    """A generation's first event. It fixes everything that a replay must repeat."""

    id: str
    prompts: list[AcceptedPrompt]
    revision: str
    """The version of the weights. A replica with another version refuses to resume."""
    fingerprint: str
    """What clients see as `system_fingerprint`."""
    temperature: float | None = None
    """What the reply is sampled with: the request's value, or else the model's default."""
    top_p: float | None = None
    """Likewise. Both are None if an earlier release accepted the request."""

    def call_id(self, choice: int, position: int) -> str:
        """The id of a tool call, which stays the same if another replica takes over."""
        return f"{self.id[:20]}{choice:03x}{position:02x}"


class Candidate(NamedTuple):
    """A token that was, or could have been, at some position of the text."""

    token_id: int
    piece: bytes
    """The token's bytes, which may be only part of a character."""
    logprob: float | None
    """None for a prompt's first token, which nothing predicts."""


class TokenLogprobs(NamedTuple):
    """The token at one position, and the tokens that the model found likeliest there."""

    chosen: Candidate
    alternatives: Sequence[tuple[int, bytes, float | None]]
    """The fields of each of `top`. They are kept as plain tuples, which pickle much faster than
    Candidates and which the garbage collector does not keep track of."""
    text_offset: int
    """Where the token starts in the choice's text, in characters."""

    @property
    def top(self) -> list[Candidate]:
        """The likeliest tokens, in order."""
        return [Candidate(*fields) for fields in self.alternatives]


@dataclass(frozen=True)
class PromptLogprobs:
    """The next part of the logprobs of a request's prompts.

    All of a prompt's parts come before the first delta of any of its choices. The ingress joins
    them and puts them at the start of those deltas, so protocols never see this event.
    """

    by_prompt: dict[int, list[TokenLogprobs]]
    """The keys are indexes into the request's prompts."""


class CallDelta(NamedTuple):
    """A piece of a tool call."""

    position: int
    """Which of the choice's tool calls the piece belongs to, counting from 0."""
    name: str | None
    """The tool's name in a call's first piece, and None in its later pieces."""
    arguments: str


@dataclass
class Delta:
    """What one choice added, in the order reasoning, text, calls.

    Text may lag behind its tokens while it could still become a stop string or markup.

    A choice's first delta reports its cached tokens and, with `echo`, begins with the prompt's text
    and logprobs (see PromptLogprobs). `token_ids` are always generated tokens.
    """

    index: int
    token_ids: list[int] = field(default_factory=list)
    text: str = ""
    logprobs: list[TokenLogprobs] = field(default_factory=list)
    cached_tokens: int = 0
    finish_reason: FinishReason | None = None
    stopped_by: str | int | None = None
    """The stop string or stop token that ended the choice."""
    reasoning: str = ""
    reasoning_tokens: int = 0
    calls: list[CallDelta] = field(default_factory=list)
    waits_s: list[float] = field(default_factory=list, compare=False)
    """For each token, the seconds since the previous token, or since the choice was created."""
    queue_and_prefill_s: tuple[float, float] | None = field(default=None, compare=False)
    """In a choice's first delta from each replica: the seconds that each took, for traces."""

    @property
    def shows_something(self) -> bool:
        """Whether the delta has anything for a user to read, and not only tokens."""
        return bool(self.text or self.reasoning or self.calls)

    def add_call(self, piece: CallDelta) -> None:
        """Adds a piece of a tool call, joining it to the previous piece of the same call."""
        if self.calls and self.calls[-1].position == piece.position:
            last = self.calls[-1]
            self.calls[-1] = last._replace(arguments=last.arguments + piece.arguments)
        else:
            self.calls.append(piece)

    def extend(self, later: "Delta") -> None:
        """Merges the same choice's next delta into this delta."""
        self.token_ids += later.token_ids
        self.waits_s += later.waits_s
        self.queue_and_prefill_s = self.queue_and_prefill_s or later.queue_and_prefill_s
        self.text += later.text
        self.logprobs += later.logprobs
        self.cached_tokens += later.cached_tokens
        self.finish_reason = later.finish_reason
        self.stopped_by = later.stopped_by
        self.reasoning += later.reasoning
        self.reasoning_tokens += later.reasoning_tokens
        for piece in later.calls:
            self.add_call(piece)


class Encodings(NamedTuple):
    """The embeddings, or the reranker's scores, of a request's inputs."""

    values: bytes
    """Little-endian float32, a row for each input."""
    lengths: list[int]
    """The number of tokens in each input."""


Event = Accepted | PromptLogprobs | list[Delta] | Failure


@dataclass(frozen=True)
class Tokenized:
    """The answer to /tokenize."""

    token_ids: list[int]
    pieces: list[bytes]
    """Each token's bytes. The list is empty unless the client asked for them."""
    max_context: int
