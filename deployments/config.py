"""The `args` of the Serve application, and plain messages about what is wrong with them."""

import difflib
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

MAX_REPLICAS = 1000


class ConfigError(ValueError):
    """The message names each bad key."""


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _ray_can_count(amount: float) -> float:
    if 0 < amount < 0.001:
        raise ValueError("should be 0 or at least 0.001")
    return amount


NotBoolean = BeforeValidator(_not_boolean)
AnyCase = BeforeValidator(_folded)
Count = Annotated[int, Field(ge=0), NotBoolean]
PositiveCount = Annotated[int, Field(ge=1), NotBoolean]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), NotBoolean]
PositiveAmount = Annotated[float, Field(gt=0, allow_inf_nan=False), NotBoolean]
Resource = Annotated[Amount, AfterValidator(_ray_can_count)]
Name = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]


def describe_unknown_keys(given: Iterable[Any], known: Iterable[str]) -> list[str]:
    valid = list(known)
    return [
        f"unknown key {str(key)[:80]!r}; the nearest valid key is "
        f"{difflib.get_close_matches(str(key)[:80].lower(), valid, n=1, cutoff=0)[0]!r}"
        for key in islice((key for key in given if key not in valid), 5)
    ]


def field_path(location: Iterable[int | str]) -> str:
    """Such as `models[0].name`."""
    return "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in location
    ).removeprefix(".")


def describe_errors(error: ValidationError, within: tuple[int | str, ...] = ()) -> str:
    lines = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if isinstance(problem["input"], str | int | float):
            message += f" (got {problem['input']!r})"
        path = field_path((*within, *problem["loc"]))
        lines.append(f"{path}: {message}" if path else message)
    return "\n".join(lines)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, extra="forbid")
    null_clears: ClassVar[Collection[str]] = ()
    """For other keys, null is the same as leaving them out."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if unknown := describe_unknown_keys(given, cls.model_fields):
            raise ValueError("; ".join(unknown))
        return {
            key: value
            for key, value in given.items()
            if value is not None or key in cls.null_clears
        }


def _require_ordered(fewest: int, most: int) -> None:
    if fewest > most:
        raise ValueError(f"min_replicas ({fewest}) is above max_replicas ({most})")


class SamplingDefaults(Section):
    """Values for requests that leave them out. They win over the model's generation config."""

    temperature: Annotated[Amount, Field(le=2)] | None = None
    top_p: Annotated[Amount, Field(le=1)] | None = None
    top_k: Annotated[Count, Field(lt=2**31)] | None = None
    min_p: Annotated[Amount, Field(le=1)] | None = None
    repetition_penalty: Annotated[Amount, Field(ge=0.01, le=100)] | None = None


class ModelConfig(Section):
    name: Name
    source: Name | None = None
    revision: Name | None = None
    load: Annotated[Literal["startup", "on_demand", "manual"], AnyCase] = "startup"
    min_replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    max_replicas: Annotated[PositiveCount, Field(le=MAX_REPLICAS)] | None = None
    target_ongoing_requests: PositiveAmount = 16
    scale_down_after_s: Amount = 300
    num_gpus: Resource | None = None
    """None is `auto`."""
    num_cpus: Resource = 0
    num_threads: Annotated[PositiveCount, Field(le=1024)] | None = None
    max_context: Annotated[PositiveCount, Field(ge=2)] | None = None
    max_prompt_tokens: PositiveCount | None = None
    max_generation_tokens: PositiveCount | None = None
    max_batch_size: Annotated[PositiveCount, Field(le=2**16)] = 64
    max_step_tokens: PositiveCount | None = None
    max_queued_requests: Annotated[Count, Field(le=2**20)] = 256
    kv_cache_gb: PositiveAmount | None = None
    quantization: Annotated[Literal["none", "int8"], AnyCase] = "none"
    speculation: Annotated[Literal["auto", "always", "none"], AnyCase] = "auto"
    draft_model: Name | None = None
    chat_template: Annotated[str, Field(min_length=1)] | None = None
    sampling: SamplingDefaults = SamplingDefaults()
    images: bool = True
    truncation: Annotated[Literal["disabled", "auto"], AnyCase] = "disabled"

    @field_validator("num_gpus", mode="wrap")
    @classmethod
    def _auto_or_share(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        count = None if _folded(value) == "auto" else validate(value)
        if count and count > 1:
            raise ValueError("a replica uses one GPU at most: give auto, 0, 1 or a fraction")
        return count

    @field_validator("chat_template", mode="wrap")
    @classmethod
    def _keep_whitespace(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        validate(value)
        return value

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        _require_ordered(self.fewest_replicas, self.most_replicas)
        return self

    @model_validator(mode="after")
    def _check_draft(self) -> Self:
        if self.draft_model and self.speculation == "none":
            raise ValueError("draft_model is given, but speculation is none")
        return self

    @property
    def fewest_replicas(self) -> int:
        return int(self.load != "on_demand") if self.min_replicas is None else self.min_replicas

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or max(1, self.fewest_replicas)

    @property
    def max_in_flight(self) -> int:
        """The requests that one replica holds, running or queued."""
        return self.max_batch_size + self.max_queued_requests

    @property
    def as_written(self) -> dict[str, Any]:
        """Without defaults, so that a release that adds a key changes neither this nor the digest."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.as_written, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def deployment_name(self) -> str:
        """Serve puts the name in file names and actor names, so it is reduced to safe characters."""
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", self.name)[-48:].strip("-")
        return f"model-{readable}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}"


Limit = Annotated[PositiveCount, Field(lt=2**63)]


class KeyLimits(Section):
    """None is no limit in `key_defaults`, and the default in a key."""

    models: Annotated[list[Name], Field(max_length=1000)] | None = None
    requests_per_minute: Limit | None = None
    tokens_per_day: Limit | None = None
    max_concurrent: Limit | None = None


class IngressConfig(Section):
    min_replicas: PositiveCount = 1
    max_replicas: PositiveCount | None = None
    nodes: Annotated[Literal["head", "any"], AnyCase] = "head"
    target_ongoing_requests: PositiveAmount = 128
    scale_down_after_s: Amount = 300

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        _require_ordered(self.min_replicas, self.most_replicas)
        return self

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or max(4, self.min_replicas)


class ImageConfig(Section):
    hosts: list[Annotated[str, Field(pattern=r"^(\*\.)?[^\s/*@]+$"), AnyCase]] = []
    max_mb: PositiveAmount = 10
    max_megapixels: PositiveAmount = 100
    max_count: PositiveCount = 32
    fetch_timeout_s: PositiveAmount = 10


def _origin(text: str) -> str:
    origin = text.lower().rstrip("/")
    if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
        raise ValueError("should be * or an origin such as https://chat.example.com, with no path")
    return origin


class AppConfig(Section):
    models: Annotated[list[ModelConfig], Field(min_length=1)]
    request_timeout_s: PositiveAmount = 3600
    keep_alive_s: PositiveAmount = 10
    keep_responses_s: Annotated[PositiveAmount, Field(le=10**10)] = 30 * 86400
    max_body_mb: PositiveAmount = 16
    max_concurrent_requests: PositiveCount | None = None
    drain_timeout_s: Amount = 60
    failover_attempts: Count = 4
    stall_timeout_s: Annotated[PositiveCount, Field(ge=5)] = 9
    placement_timeout_s: PositiveAmount = 30
    load_timeout_s: PositiveAmount = 1800
    ingress: IngressConfig = IngressConfig()
    images: ImageConfig = ImageConfig()
    auth: Annotated[Literal["auto", "disabled"], AnyCase] = "auto"
    key_defaults: KeyLimits = KeyLimits()
    share_prefix_cache: bool = False
    incremental_streaming_output: bool = False
    health_generate_timeout_s: PositiveAmount = 20
    health_generates: bool = False
    public_metrics: bool = False
    console: bool = True
    cors_origins: list[Annotated[str, AfterValidator(_origin)]] = []
    trusted_proxies: list[Annotated[IPvAnyNetwork, AnyCase]] = []
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    access_log: bool = True
    access_log_file: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("models")
    @classmethod
    def _check_names(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        names = [model.name for model in models]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two models have the name {repeated[0]!r}")
        return models


def parse_config(args: Any, within: tuple[int | str, ...] = ("args",)) -> AppConfig:
    try:
        return AppConfig.model_validate(args)
    except ValidationError as error:
        raise ConfigError(describe_errors(error, within)) from None
