"""An alias, which is a stable name for one or more models."""

from collections import Counter
from typing import Annotated, Any

from pydantic import (
    Field,
    field_validator,
)

from deployments.config.models import ModelConfig
from deployments.validation import (
    Amount,
    Name,
    Section,
    digest_of,
    near_spelling,
)

MAX_ALIASES = 1000
_MAX_ALIAS_MODELS = 32


class AliasTarget(Section):
    """A model or an adapter, and its share of an alias's conversations."""

    model: Name
    weight: Annotated[Amount, Field(le=10**9)] = 1


class AliasConfig(Section):
    """A stable name whose requests go to other models."""

    name: Name
    targets: Annotated[list[AliasTarget], Field(min_length=1, max_length=_MAX_ALIAS_MODELS)]
    fallbacks: Annotated[list[Name], Field(max_length=_MAX_ALIAS_MODELS)] = Field(default=[])

    @field_validator("targets")
    @classmethod
    def _check_targets(cls, targets: list[AliasTarget]) -> list[AliasTarget]:
        if not any(target.weight for target in targets):
            raise ValueError("at least one target needs a weight above 0")
        for name, count in Counter(target.model for target in targets).items():
            if count > 1:
                raise ValueError(f"{name!r} is a target twice")
        return targets

    def named_models(self) -> list[tuple[str, str]]:
        """The path of each setting that names a model, and the name."""
        targets = [(f"targets[{at}].model", each.model) for at, each in enumerate(self.targets)]
        return targets + [(f"fallbacks[{at}]", name) for at, name in enumerate(self.fallbacks)]

    @property
    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def digest(self) -> str:
        return digest_of(self.as_written)


def check_aliases(aliases: list[AliasConfig], models: list[ModelConfig]) -> None:
    """An alias in the file names only what the file has, so that a misspelling is caught."""
    names = {model.name for model in models}
    names |= {adapter.name for model in models for adapter in model.adapters}
    taken = set(names)
    for alias in aliases:
        if alias.name in taken:
            raise ValueError(f"{alias.name!r} is the name of a model, an adapter or another alias")
        taken.add(alias.name)
        for path, name in alias.named_models():
            if name not in names:
                message = (
                    f"{path} of {alias.name!r} is {name!r}, "
                    "which is no model or adapter of this file"
                )
                if nearest := near_spelling(name, names):
                    message += f"; the nearest is {nearest!r}"
                raise ValueError(message)
