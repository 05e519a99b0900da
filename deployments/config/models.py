"""A model's entry, with its sampling defaults, its price and its adapters."""

import hashlib
import math
import re
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from deployments.validation import (
    Amount,
    AnyCase,
    Count,
    Money,
    Name,
    NotBoolean,
    PositiveAmount,
    PositiveCount,
    Resource,
    Section,
    digest_of,
    fold_case,
)

MAX_REPLICAS = 1000
MAX_ADAPTERS = 1000
MAX_RANKS = 64


def require_ordered(fewest: int, most: int) -> None:
    if fewest > most:
        raise ValueError(f"min_replicas ({fewest}) is above max_replicas ({most})")


class SamplingDefaults(Section):
    """A model's sampling parameters for requests that leave them out.

    A value given here wins over the one in the checkpoint's generation_config.json.
    """

    temperature: Annotated[Amount, Field(le=2)] | None = None
    top_p: Annotated[Amount, Field(le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31), NotBoolean] | None = None
    min_p: Annotated[Amount, Field(le=1)] | None = None
    repetition_penalty: Annotated[Amount, Field(ge=0.01, le=100)] | None = None

    @field_validator("top_k")
    @classmethod
    def _unify_no_limit(cls, top_k: int) -> int:
        """Both -1 and 0 mean no limit, as they do in a request."""
        return max(top_k, 0)


class Price(Section):
    """What a million tokens of a model cost, in whatever currency the operator thinks in."""

    input: Money = Decimal(0)
    cached_input: Money | None = None
    """None stands for the price of `input`."""
    output: Money = Decimal(0)


class AdapterConfig(Section):
    """A LoRA adapter of a model. Its name is a model id of its own."""

    name: Name
    source: Name
    revision: Name | None = None


def _check_accelerator_type(name: str) -> str:
    """Ray turns the type into a node's label, so it must be a valid value for one."""
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?", name):
        raise ValueError("should be Ray's name for a kind of GPU, such as H100, A100 or L4")
    return name


class ModelConfig(Section):
    """One model: an entry of `models` in the config file, or a model added at run time."""

    name: Name
    source: Name | None = None
    revision: Name | None = None
    load: Annotated[Literal["startup", "on_demand", "manual"], AnyCase] = "startup"
    min_replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    max_replicas: Annotated[PositiveCount, Field(le=MAX_REPLICAS)] | None = None
    target_ongoing_requests: PositiveAmount = 16
    scale_down_after_s: Amount = 300
    num_gpus: Resource | None = None
    """None stands for `auto`, which decides from the GPUs that the cluster has."""
    tensor_parallel: Annotated[PositiveCount, Field(le=MAX_RANKS)] | None = None
    accelerator_type: Annotated[str, AfterValidator(_check_accelerator_type)] | None = None
    num_cpus: Resource = 0
    num_threads: Annotated[PositiveCount, Field(le=1024)] | None = None
    max_context: Annotated[PositiveCount, Field(ge=2)] | None = None
    max_prompt_tokens: PositiveCount | None = None
    max_generation_tokens: PositiveCount | None = None
    max_batch_size: Annotated[PositiveCount, Field(le=2**16)] = 64
    max_step_tokens: PositiveCount | None = None
    max_queued_requests: Annotated[Count, Field(le=2**20)] = 256
    kv_cache_gb: PositiveAmount | None = None
    kv_cache_dtype: Annotated[Literal["auto", "fp8"], AnyCase] = "auto"
    quantization: Annotated[Literal["none", "int8", "bfloat16"], AnyCase] = "none"
    speculation: Annotated[Literal["auto", "always", "none"], AnyCase] = "auto"
    draft_model: Name | None = None
    chat_template: Annotated[str, Field(min_length=1)] | None = None
    sampling: SamplingDefaults = SamplingDefaults()
    images: bool = True
    truncation: Annotated[Literal["disabled", "auto"], AnyCase] = "disabled"
    adapters: Annotated[tuple[AdapterConfig, ...], Field(max_length=MAX_ADAPTERS)] = ()
    max_loaded_adapters: Annotated[PositiveCount, Field(le=MAX_ADAPTERS)] = 16
    price: Price | None = None

    @field_validator("num_gpus", mode="wrap")
    @classmethod
    def _check_num_gpus(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if fold_case(value) == "auto":
            return None
        count = validate(value)
        if count and count > MAX_RANKS:
            raise ValueError(f"a replica uses {MAX_RANKS} GPUs at most")
        if count and count > 1 and count != int(count):
            raise ValueError("should be auto, 0, a fraction of one GPU, or a whole number of GPUs")
        return count

    @field_validator("chat_template", mode="wrap")
    @classmethod
    def _keep_whitespace(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Other strings are stripped, but a template's whitespace is part of the prompt."""
        validate(value)
        return value

    @field_validator("adapters", mode="before")
    @classmethod
    def _require_list(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise ValueError(
                'should be a list such as [{"name": "legal", "source": "/adapters/legal"}]'
            )
        return value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        require_unique_names([self])
        return self

    @model_validator(mode="after")
    def _check_replicas(self) -> Self:
        require_ordered(self.fewest_replicas, self.most_replicas)
        return self

    @model_validator(mode="after")
    def _check_draft(self) -> Self:
        if self.draft_model and self.speculation == "none":
            raise ValueError("draft_model is given, but speculation is none")
        return self

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if self.num_gpus == 0 and self.accelerator_type:
            raise ValueError("accelerator_type names a kind of GPU, but num_gpus is 0")
        if self.num_gpus and math.ceil(self.num_gpus) != self.ranks:
            raise ValueError(
                f"tensor_parallel is {self.ranks} and each rank takes one GPU, but num_gpus is "
                f"{self.num_gpus:g}: remove one of the two, or set num_gpus: 0 to use CPUs"
            )
        return self

    @property
    def ranks(self) -> int:
        """How many processes divide the model in each replica. On GPUs, each has one."""
        if self.tensor_parallel is not None:
            return self.tensor_parallel
        return max(1, int(self.num_gpus or 0))

    @property
    def share_of_gpu(self) -> float:
        """How much of its GPU each rank may use, if the replica has GPUs."""
        return min(1.0, self.num_gpus or 1.0)

    @property
    def fewest_replicas(self) -> int:
        """`min_replicas`, whose default is 0 for a model that loads on demand and otherwise 1."""
        if self.min_replicas is not None:
            return self.min_replicas
        if self.load == "on_demand":
            return 0
        return 1

    @property
    def most_replicas(self) -> int:
        """`max_replicas`, whose default is `min_replicas` but at least 1."""
        return self.max_replicas or max(1, self.fewest_replicas)

    @property
    def max_in_flight(self) -> int:
        """The most requests that one replica holds, running or queued."""
        return self.max_batch_size + self.max_queued_requests

    @property
    def as_written(self) -> dict[str, Any]:
        """The settings that differ from their defaults, without the adapters.

        Defaults are left out so that a release that adds a setting changes neither a stored
        model entry nor its digest. Adapters come and go while the model stays the same.
        """
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"adapters"})

    @property
    def digest(self) -> str:
        """A short hash of the settings, which tells whether a model's entry has been edited."""
        return digest_of(self.as_written)

    @property
    def deployment_name(self) -> str:
        """The name of the model's Serve deployment.

        Serve puts a deployment's name in file names and actor names, so the model's name is
        reduced to safe characters. A hash keeps apart two names that reduce to the same text.
        """
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", self.name)[-48:].strip("-")
        name_hash = hashlib.sha256(self.name.encode()).hexdigest()[:6]
        return f"model-{readable}-{name_hash}"


def require_unique_names(models: list[ModelConfig]) -> None:
    """Clients name an adapter as they name a model, so no two of either may share a name."""
    for name, count in Counter(model.name for model in models).items():
        if count > 1:
            raise ValueError(f"two models have the name {name!r}")
    taken = {model.name for model in models}
    for model in models:
        for adapter in model.adapters:
            if adapter.name in taken:
                raise ValueError(
                    f"the adapter {adapter.name!r} has the name of a model or of another adapter"
                )
            taken.add(adapter.name)
