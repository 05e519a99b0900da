"""Reads a PEFT adapter's config, and refuses the variants of LoRA that are not applied."""

import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, FiniteFloat, PositiveInt, ValidationError

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json_object

CONFIG_FILE = "adapter_config.json"

_VARIANTS = {
    "use_dora": "DoRA",
    "modules_to_save": "whole trained modules",
    "lora_bias": "trained biases",
    "alora_invocation_tokens": "aLoRA",
    "trainable_token_indices": "trained token embeddings",
    "target_parameters": "LoRA on parameters such as experts",
    "layer_replication": "repeated layers",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "BD-LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "monteclora_config": "MonteCLoRA",
}
"""By the setting that turns each on."""
# These move a part of the base's weights into the adapter, which then needs the changed base.
_INITS_THAT_CHANGE_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")

_Value = TypeVar("_Value")


class _Patterns(Generic[_Value]):
    """Values by module. As in PEFT, the first pattern that matches the end of a name counts."""

    def __init__(self, values: dict[str, _Value] | None, default: _Value) -> None:
        self._default = default
        self._values = []
        for pattern, value in (values or {}).items():
            try:
                self._values.append((re.compile(rf"(.*\.)?({pattern})"), value))
            except re.error as error:
                raise LoadError(f"{CONFIG_FILE} has the bad pattern {pattern}: {error}") from None

    def of(self, module: str) -> _Value:
        matches = (value for pattern, value in self._values if pattern.fullmatch(module))
        return next(matches, self._default)


class LoraSettings(BaseModel):
    """The settings that matter when serving, with PEFT's defaults.

    Those that choose modules, such as `layers_to_transform`, are not needed: the file has tensors
    only for the modules that they chose.
    """

    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    rank_pattern: dict[str, PositiveInt] | None = None
    alpha_pattern: dict[str, FiniteFloat] | None = None
    use_rslora: bool | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    """The revision of the base."""

    def rank_of(self, module: str) -> int:
        """`module` is the name in the model that was trained, such as `model.layers.0.mlp.w1`."""
        return self._ranks.of(module)

    def scale_of(self, module: str) -> float:
        rank = self.rank_of(module)
        divisor = math.sqrt(rank) if self.use_rslora else rank
        return self._alphas.of(module) / divisor

    @cached_property
    def _ranks(self) -> _Patterns[int]:
        return _Patterns(self.rank_pattern, self.r)

    @cached_property
    def _alphas(self) -> _Patterns[float]:
        return _Patterns(self.alpha_pattern, self.lora_alpha)


def read_settings(folder: Path) -> LoraSettings:
    """Raises a LoadError that names the setting, unless the adapter is plain LoRA."""
    config = read_json_object(folder / CONFIG_FILE, shown_as=CONFIG_FILE)
    _refuse_variants(config)
    try:
        return LoraSettings.model_validate(config)
    except ValidationError as error:
        first = error.errors()[0]
        raise LoadError(f"{CONFIG_FILE} has a bad {first['loc'][0]}: {first['msg']}") from None


def _refuse_variants(config: dict[str, Any]) -> None:
    peft_type = config.get("peft_type")
    if str(peft_type).upper() != "LORA":
        raise LoadError(f"its peft_type is {peft_type or 'missing'}, and only LORA is supported")
    task_type = config.get("task_type")
    if task_type not in (None, "CAUSAL_LM"):
        raise LoadError(f"its task_type is {task_type}, and only CAUSAL_LM is supported")
    used = [f"{name} ({key})" for key, name in _VARIANTS.items() if config.get(key)]
    if used:
        raise LoadError(
            f"it uses what is not supported: {', '.join(used)}. "
            "Merge it into its base, and serve the result as a model"
        )
    start = str(config.get("init_lora_weights"))
    if start.lower().startswith(_INITS_THAT_CHANGE_THE_BASE):
        raise LoadError(
            f"its init_lora_weights is {start}, which changes the base's own weights. "
            "Convert it to plain LoRA, or merge it into its base"
        )
