"""The server's own settings, and the whole of `args`, which holds all the others."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from deployments.config.aliases import MAX_ALIASES, AliasConfig, check_aliases
from deployments.config.keys import DEFAULT_STORAGE_MB, KeyLimits
from deployments.config.models import ModelConfig, require_ordered, require_unique_names
from deployments.validation import (
    Amount,
    AnyCase,
    ConfigError,
    Count,
    PositiveAmount,
    PositiveCount,
    Section,
    describe_errors,
)


class IngressConfig(Section):
    """How many replicas of the ingress run, and on which nodes."""

    min_replicas: PositiveCount = 1
    max_replicas: PositiveCount | None = None
    nodes: Annotated[Literal["head", "any", "dedicated"], AnyCase] = "head"
    target_ongoing_requests: PositiveAmount = 128
    scale_down_after_s: Amount = 300

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        require_ordered(self.min_replicas, self.most_replicas)
        return self

    @property
    def most_replicas(self) -> int:
        """`max_replicas`, whose default is `min_replicas` but at least 4."""
        return self.max_replicas or max(4, self.min_replicas)


class ImageConfig(Section):
    """The limits on images in requests, and the hosts from which they may be fetched."""

    hosts: list[Annotated[str, Field(pattern=r"^(\*\.)?[^\s/*@]+$"), AnyCase]] = Field(default=[])
    max_mb: PositiveAmount = 10
    max_megapixels: PositiveAmount = 100
    max_count: PositiveCount = 32
    fetch_timeout_s: PositiveAmount = 10


class AudioConfig(Section):
    """The limits on a file whose speech is to be turned into text."""

    max_mb: PositiveAmount = 25
    max_duration_s: Annotated[PositiveAmount, Field(le=10**6)] = 3600


def _normalize_origin(text: str) -> str:
    """Returns a CORS origin as browsers send it: in lower case, with no trailing slash."""
    origin = text.lower().rstrip("/")
    if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
        raise ValueError("should be * or an origin such as https://chat.example.com, with no path")
    return origin


class AppConfig(Section):
    """The whole of `args`: the models, and the settings of the server."""

    models: Annotated[list[ModelConfig], Field(min_length=1)]
    aliases: Annotated[list[AliasConfig], Field(max_length=MAX_ALIASES)] = Field(default=[])
    request_timeout_s: PositiveAmount = 3600
    keep_alive_s: PositiveAmount = 10
    keep_responses_s: Annotated[PositiveAmount, Field(le=10**10)] = 30 * 86400
    max_body_mb: PositiveAmount = 16
    max_file_mb: PositiveAmount = 200
    max_concurrent_requests: PositiveCount | None = None
    drain_timeout_s: Amount = 60
    failover_attempts: Count = 4
    stall_timeout_s: Annotated[PositiveCount, Field(ge=5)] = 9
    placement_timeout_s: PositiveAmount = 30
    load_timeout_s: PositiveAmount = 1800
    ingress: IngressConfig = IngressConfig()
    images: ImageConfig = ImageConfig()
    audio: AudioConfig = AudioConfig()
    auth: Annotated[Literal["auto", "disabled"], AnyCase] = "auto"
    key_defaults: KeyLimits = KeyLimits(storage_mb=DEFAULT_STORAGE_MB)
    share_prefix_cache: bool = False
    incremental_streaming_output: bool = False
    health_generate_timeout_s: PositiveAmount = 20
    health_generates: bool = False
    public_metrics: bool = False
    admin_metrics: bool = False
    console: bool = True
    cors_origins: list[Annotated[str, AfterValidator(_normalize_origin)]] = Field(default=[])
    trusted_proxies: list[Annotated[IPvAnyNetwork, AnyCase]] = Field(default=[])
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    access_log: bool = True
    access_log_file: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("models")
    @classmethod
    def _check_names(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        require_unique_names(models)
        return models

    @field_validator("admin_metrics")
    @classmethod
    def _check_metrics_access(cls, admin_metrics: bool, info: ValidationInfo) -> bool:
        if admin_metrics and info.data.get("public_metrics"):
            raise ValueError("cannot be set together with public_metrics")
        return admin_metrics

    @field_validator("key_defaults")
    @classmethod
    def _bound_storage(cls, defaults: KeyLimits) -> KeyLimits:
        """Setting another default must not let every key fill the disk."""
        return defaults.model_copy(update={"storage_mb": defaults.storage_mb or DEFAULT_STORAGE_MB})

    @field_validator("aliases")
    @classmethod
    def _check_aliases(cls, aliases: list[AliasConfig], info: ValidationInfo) -> list[AliasConfig]:
        if "models" in info.data:  # Otherwise `models` has an error of its own.
            check_aliases(aliases, info.data["models"])
        return aliases


def parse_config(args: Any, within: tuple[int | str, ...] = ("args",)) -> AppConfig:
    """Checks `args`. Raises ConfigError, whose message gives paths that start with `within`."""
    try:
        return AppConfig.model_validate(args)
    except ValidationError as error:
        raise ConfigError(describe_errors(error, within)) from None
