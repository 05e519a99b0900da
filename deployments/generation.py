"""The one request type and its events. Every protocol translates to and from these.

The events are a generation's whole state: `Accepted` and the tokens of the deltas received so far are
enough to continue it on any replica of the same weights (see `Resume`).
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

FinishReason = Literal["stop", "length", "tool_calls"]
Task = Literal["generate", "embed", "rerank"]

IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
IMAGE_MARK = "\ufdef"
"""In a chat that has pictures, a pair of these encloses the number of the one that stands there."""


class Picture(NamedTuple):
    data: bytes
    param: str


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False
    """Whether a schema that cannot be enforced in full is an error."""


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["none", "auto", "required"] = "auto"
    names: frozenset[str] | None = None
    """The tools that may be called; None is all."""
    parallel: bool = True


@dataclass(frozen=True)
class Constraint:
    """The form that a reply's text must have."""

    kind: Literal["json_schema", "regex", "choice", "grammar"]
    value: Any
    param: str
    """The client's field, for error messages."""


@dataclass(frozen=True)
class Chat:
    """Messages as chat templates expect them: a role, text content, and perhaps tool calls."""

    messages: list[dict[str, Any]]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    pictures: tuple[Picture, ...] = ()

    @property
    def callable_tools(self) -> list[Tool]:
        choice = self.tool_choice
        return [t for t in self.tools if choice.mode != "none" and (choice.names is None or t.name in choice.names)]


@dataclass(frozen=True)
class Text:
    text: str
    add_special_tokens: bool = True


Prompt = Chat | Text | list[int]


@dataclass(frozen=True)
class Sampling:
    """How to pick tokens and when to stop. None leaves a value to the model's defaults."""

    max_tokens: int | None = None
    shorten_to_fit: bool = False
    """Whether a `max_tokens` that the model cannot reach is lowered, and not refused."""
    min_tokens: int = 0
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[int, float] = field(default_factory=dict)
    seed: int | None = None
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    keep_stop: bool = False
    """Whether what stopped the reply stays in its text."""
    keep_special_tokens: bool = False


@dataclass(frozen=True)
class LoadOptions:
    """What an admin asked for when loading a model. It holds until the next load or unload."""

    max_generation_tokens: int | None = None
    max_prompt_tokens: int | None = None
    opens_thinking: bool = False
    """Whether every chat reply begins inside a thinking block, although the template does not show it."""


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


@dataclass(frozen=True)
class Resume:
    """Where an interrupted generation stood: the tokens already delivered for each unfinished choice."""

    accepted: Accepted
    token_ids: dict[int, list[int]]


class Tenant(NamedTuple):
    """Who a request is served for. Tenants that compete are served in proportion to their weights."""

    id: str = ""
    weight: float = 1.0


@dataclass(frozen=True)
class GenerationRequest:
    """`n` choices for each prompt. Choice `c` of prompt `p` has index `p * n + c`."""

    prompts: list[Prompt]
    sampling: Sampling = field(default_factory=Sampling)
    constraint: Constraint | None = None
    n: int = 1
    logprobs: int | None = None
    """How many alternatives to report beside each token's logprob; None reports no logprobs."""
    echo: bool = False
    score_prompt: bool = False
    """Whether to report the prompt's logprobs too, which `echo` implies."""
    stream: bool = True
    """False tells the replica that nobody is waiting for partial output."""
    truncate: bool | None = None
    """Whether to cut a prompt that does not fit; None leaves it to the model's config."""
    truncate_to: int | None = None
    cache_scope: str = ""
    """Only requests of the same scope share cached prefixes."""
    tenant: Tenant = field(default_factory=Tenant)
    load_options: LoadOptions = LoadOptions()
    resume: Resume | None = None
    field_names: dict[str, str] = field(default_factory=dict)
    """What the client's protocol calls our fields, for error messages."""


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


@dataclass(frozen=True)
class Failure:
    """Why a request was refused or cut short. As an event, it is the last one."""

    status: int
    message: str
    code: str | None = None
    param: str | None = None
    retry_after_s: int | None = None
    final: bool = False
    """Whether clients are asked not to try it again."""


HALTED = Failure(409, "The request was stopped by its key.", "halted", final=True)
REPLICA_LOST = Failure(503, "The model's replica stopped.", "replica_lost", retry_after_s=1)
REPLICA_UNFIT = Failure(503, "The replica can take no more requests.", "replica_unfit")
"""A replica's answer to a request that another should take, through no fault of the request."""


class RequestError(Exception):
    """Raises a `Failure` inside one process. Between processes the failure travels as a value."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def invalid(message: str, param: str | None = None, code: str = "invalid_value") -> RequestError:
    return RequestError(Failure(400, message, code, param))


def overloaded(message: str) -> RequestError:
    return RequestError(Failure(503, message, "overloaded", retry_after_s=1))


def wrong_task(task: Task) -> Failure:
    does = {
        "generate": "generates text; use /v1/chat/completions or /v1/completions",
        "embed": "makes embeddings; use /v1/embeddings",
        "rerank": "ranks documents; use /v1/rerank",
    }
    return Failure(400, f"This model {does[task]}.", "wrong_model_task", "model")


@dataclass(frozen=True)
class EncodeRequest:
    """Texts or token ids to embed or, with a query, documents to score."""

    inputs: list[str | list[int]]
    query: str | None = None
    dimensions: int | None = None
    truncate: bool | None = None
    truncate_to: int | None = None
    tenant: Tenant = field(default_factory=Tenant)

    @property
    def task(self) -> Task:
        return "embed" if self.query is None else "rerank"

    @property
    def param(self) -> str:
        return "input" if self.query is None else "documents"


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
