"""The one request type for each task. Every protocol translates its body into these."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from deployments.contracts.events import Accepted
from deployments.contracts.failures import Failure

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
        return [
            t
            for t in self.tools
            if choice.mode != "none" and (choice.names is None or t.name in choice.names)
        ]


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


def wrong_task(task: Task) -> Failure:
    does = {
        "generate": "generates text; use /v1/chat/completions or /v1/completions",
        "embed": "makes embeddings; use /v1/embeddings",
        "rerank": "ranks documents; use /v1/rerank",
    }
    return Failure(400, f"This model {does[task]}.", "wrong_model_task", "model")
