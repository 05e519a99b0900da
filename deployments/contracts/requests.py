"""The requests that an ingress sends to a model replica.

Every wire protocol translates its body into a `GenerationRequest` or an `EncodeRequest`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from deployments.contracts.adapters import Adapter
from deployments.contracts.events import Accepted
from deployments.contracts.failures import Failure

Task = Literal["generate", "embed", "rerank", "transcribe"]
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
IMAGE_MARK = "\ufdef"
"""Marks where a picture stands in a message's text.

Two of these characters enclose the picture's index in `Chat.pictures`.
"""


class Picture(NamedTuple):
    """An image file in a chat, not yet decoded."""

    data: bytes
    param: str
    """The field of the client's request that held the image, for error messages."""


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `parameters` is the JSON schema of its arguments."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False
    """Whether to refuse the request if the tool's schema cannot be enforced in full."""
    grammar: str | None = None
    """For a custom tool, the grammar of the one string in `parameters`."""
    grammar_syntax: Literal["lark", "regex"] = "lark"


@dataclass(frozen=True)
class ToolChoice:
    """Whether the model may or must call tools, and which ones."""

    mode: Literal["none", "auto", "required"] = "auto"
    names: frozenset[str] | None = None
    """The tools that may be called. None allows every tool of the chat."""
    parallel: bool = True
    """Whether one reply may hold several calls."""


@dataclass(frozen=True)
class Constraint:
    """The form that a reply's text must have."""

    kind: Literal["json_schema", "regex", "choice", "grammar"]
    value: Any
    param: str
    """The field of the client's request that held the constraint, for error messages."""


@dataclass(frozen=True)
class Chat:
    """A prompt that the replica renders with the model's chat template."""

    messages: list[dict[str, Any]]
    """Each message is as chat templates expect: a role, text content, and perhaps tool calls."""
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    pictures: tuple[Picture, ...] = ()

    @property
    def callable_tools(self) -> list[Tool]:
        """The tools that `tool_choice` lets the model call."""
        if self.tool_choice.mode == "none":
            return []
        allowed = self.tool_choice.names
        return [tool for tool in self.tools if allowed is None or tool.name in allowed]


@dataclass(frozen=True)
class Text:
    """A prompt that is tokenized as it stands, with no chat template."""

    text: str
    add_special_tokens: bool = True
    suffix: str = ""
    """If there is one, the reply fills the gap between `text` and this."""


Prompt = Chat | Text | list[int]


@dataclass(frozen=True)
class Sampling:
    """How to pick tokens and when to stop. None leaves a value to the model's defaults."""

    max_tokens: int | None = None
    shorten_to_fit: bool = False
    """Whether to lower a `max_tokens` that is past the model's limits, rather than refuse it."""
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
    """Whether the stop string or stop token that ended the reply stays in the reply's text."""
    keep_special_tokens: bool = False
    thinking_budget: int | None = None
    """The most tokens of reasoning. The reasoning is then closed, and the answer follows."""


@dataclass(frozen=True)
class LoadOptions:
    """The options of an admin's call to load a model. They hold until the next load or unload."""

    max_generation_tokens: int | None = None
    max_prompt_tokens: int | None = None
    opens_thinking: bool = False
    """Whether every chat reply starts inside a thinking block that the template does not show."""


@dataclass(frozen=True)
class Resume:
    """What a replica needs to continue a generation that another replica began."""

    accepted: Accepted
    """The event with which the first replica accepted the request."""
    token_ids: dict[int, list[int]]
    """The tokens already delivered for each unfinished choice, by the choice's index."""


class Tenant(NamedTuple):
    """The team, or the key without one, that a request is served for. Tenants share by weight."""

    id: str = ""
    weight: float = 1.0
    is_low_priority: bool = False
    """Whether it gets only what the others leave. A key's batches are such a tenant."""


@dataclass(frozen=True)
class GenerationRequest:
    """Asks for `n` choices for each prompt. Choice `c` of prompt `p` has index `p * n + c`."""

    prompts: list[Prompt]
    sampling: Sampling = field(default_factory=Sampling)
    constraint: Constraint | None = None
    n: int = 1
    logprobs: int | None = None
    """How many alternatives to report beside each token's logprob; None reports no logprobs."""
    echo: bool = False
    """Whether each choice's text starts with its prompt."""
    score_prompt: bool = False
    """Whether to report the prompt's logprobs too, which `echo` implies."""
    stream: bool = True
    """Whether the client reads output as it comes. If not, the replica sends larger pieces."""
    truncate: bool | None = None
    """Whether to cut a prompt that does not fit; None leaves it to the model's config."""
    truncate_to: int | None = None
    """The most tokens that a prompt may keep. A longer prompt is cut, and not refused."""
    cache_scope: str = ""
    """Only requests with equal scopes share cached prefixes, which keeps keys' prompts private."""
    tenant: Tenant = field(default_factory=Tenant)
    load_options: LoadOptions = LoadOptions()
    adapter: Adapter | None = None
    """The LoRA adapter to generate with. None asks for the base model."""
    resume: Resume | None = None
    field_names: dict[str, str] = field(default_factory=dict)
    """The client's own name for each field that its protocol renames, for error messages."""


@dataclass(frozen=True)
class EncodeRequest:
    """Asks for an embedding of each input or, given a query, for each input's relevance score."""

    inputs: list[str | list[int]]
    query: str | None = None
    dimensions: int | None = None
    """How many leading dimensions of each embedding to keep. None keeps them all."""
    truncate: bool | None = None
    truncate_to: int | None = None
    tenant: Tenant = field(default_factory=Tenant)

    @property
    def task(self) -> Task:
        return "embed" if self.query is None else "rerank"

    @property
    def param(self) -> str:
        """The field of the client's request that held the inputs, for error messages."""
        return "input" if self.query is None else "documents"


def wrong_task(task: Task) -> Failure:
    """Returns the refusal for a request of another kind than `task`, which is the model's."""
    does = {
        "generate": "generates text; use /v1/chat/completions or /v1/completions",
        "embed": "makes embeddings; use /v1/embeddings",
        "rerank": "ranks documents; use /v1/rerank",
        "transcribe": "turns speech into text; use /v1/audio/transcriptions",
    }
    return Failure(400, f"This model {does[task]}.", "wrong_model_task", "model")
