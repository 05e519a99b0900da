"""What a replica sends back. Every protocol translates these into its replies.

The events are a generation's whole state: `Accepted` and the tokens of the deltas received so far
are enough to continue it on any replica of the same weights (see `Resume` in requests.py).
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from deployments.contracts.failures import Failure

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class AcceptedPrompt:
    token_ids: list[int]
    seed: int


@dataclass(frozen=True)
class Accepted:
    """The first event. It fixes everything that a replay must repeat."""

    id: str
    prompts: list[AcceptedPrompt]
    revision: str
    fingerprint: str

    def call_id(self, choice: int, position: int) -> str:
        return f"{self.id[:20]}{choice:03x}{position:02x}"


class Candidate(NamedTuple):
    token_id: int
    piece: bytes
    logprob: float | None
    """None for a prompt's first token, which nothing predicts."""


class TokenLogprobs(NamedTuple):
    chosen: Candidate
    top: list[Candidate]
    text_offset: int


class CallDelta(NamedTuple):
    position: int
    """Among the choice's calls."""
    name: str | None
    """Only in a call's first piece."""
    arguments: str


@dataclass
class Delta:
    """What one choice added, in the order reasoning, text, calls.

    Text may lag behind its tokens while it could still become a stop string or markup.

    A choice's first delta reports its cached tokens and, with `echo`, begins with the prompt's text
    and logprobs. `token_ids` are always generated tokens.
    """

    index: int
    token_ids: list[int] = field(default_factory=list)
    text: str = ""
    logprobs: list[TokenLogprobs] = field(default_factory=list)
    cached_tokens: int = 0
    finish_reason: FinishReason | None = None
    stopped_by: str | int | None = None
    """The stop string or stop token."""
    reasoning: str = ""
    reasoning_tokens: int = 0
    calls: list[CallDelta] = field(default_factory=list)
    waits_s: list[float] = field(default_factory=list, compare=False)
    """For each token, the time since the one before it, or since the request reached the engine."""

    @property
    def shows_something(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)

    def add_call(self, piece: CallDelta) -> None:
        if self.calls and (last := self.calls[-1]).position == piece.position:
            self.calls[-1] = last._replace(arguments=last.arguments + piece.arguments)
        else:
            self.calls.append(piece)

    def extend(self, later: "Delta") -> None:
        self.token_ids += later.token_ids
        self.waits_s += later.waits_s
        self.text += later.text
        self.logprobs += later.logprobs
        self.cached_tokens += later.cached_tokens
        self.finish_reason, self.stopped_by = later.finish_reason, later.stopped_by
        self.reasoning += later.reasoning
        self.reasoning_tokens += later.reasoning_tokens
        for piece in later.calls:
            self.add_call(piece)


class Encodings(NamedTuple):
    values: bytes
    """Little-endian float32, a row for each input."""
    lengths: list[int]


Event = Accepted | list[Delta] | Failure


@dataclass(frozen=True)
class Tokenized:
    token_ids: list[int]
    pieces: list[bytes]
    max_context: int


HEARTBEAT = ("heartbeat",)
"""What a replica sends an ingress while its engine is at work but has had nothing for it."""
