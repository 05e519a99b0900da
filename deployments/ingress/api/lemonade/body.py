"""The bodies of Lemonade's pull, load and unload."""

from typing import Annotated, Any

from deployments.config import ModelConfig
from deployments.contracts.failures import invalid
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.lemonade.models import GPUS_BY_RECIPE, recipe_of
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import quote
from deployments.validation import AnyCase, Name, PositiveCount


class UnloadBody(Body):
    """The model to unload. Without a name, every loaded model is unloaded."""

    model_name: Name | None = None


class ModelSelector(Body):
    """Names a model, either by its name or by its checkpoint and recipe."""

    model_name: Name | None = None
    checkpoint: Name | None = None
    recipe: Annotated[str, AnyCase] | None = None

    def find(self, gates: dict[str, Gate]) -> Gate | None:
        """The model that is meant, or None if the server does not have it yet."""
        if self.recipe is not None and self.recipe not in GPUS_BY_RECIPE:
            available = " or ".join(GPUS_BY_RECIPE)
            raise invalid(f"The recipe {quote(self.recipe)} is not available; use {available}.")
        if self.model_name is not None:
            return self._find_by_name(gates, self.model_name)
        if self.checkpoint is not None:
            return self._find_by_checkpoint(gates, self.checkpoint)
        raise invalid("Give model_name, or checkpoint with recipe.")

    def _find_by_name(self, gates: dict[str, Gate], name: str) -> Gate | None:
        gate = gates.get(name)
        if gate and self.checkpoint not in (None, gate.status.source):
            raise invalid(
                f"{quote(gate.name)} has the checkpoint {quote(gate.status.source)}, "
                f"not {quote(self.checkpoint)}."
            )
        return gate

    def _find_by_checkpoint(self, gates: dict[str, Gate], checkpoint: str) -> Gate | None:
        for gate in gates.values():
            if gate.status.source == checkpoint and self.recipe in (None, recipe_of(gate)):
                return gate
        # A model that was added without a name is named after its checkpoint.
        return gates.get(checkpoint)

    def new_model_config(self, load: str) -> ModelConfig:
        """The entry that adds this model to the server. `load` is the config key of that name."""
        entry = {
            "name": self.model_name or self.checkpoint,
            "source": self.checkpoint,
            "load": load,
            "num_gpus": GPUS_BY_RECIPE[self.recipe] if self.recipe else None,
        }
        return validate(entry, ModelConfig)


class PullBody(ModelSelector):
    """A model to download without loading it."""

    stream: bool = False


class LemonadeLoadBody(ModelSelector):
    """A model to load, with settings that hold until it is next loaded or unloaded."""

    max_new_tokens: PositiveCount | None = None
    max_prompt_length: PositiveCount | None = None
    reasoning: bool = False

    def load_options(self) -> dict[str, Any]:
        """The fields of `LoadOptions` that the client set."""
        options = {
            "max_generation_tokens": self.max_new_tokens,
            "max_prompt_tokens": self.max_prompt_length,
            "opens_thinking": self.reasoning,
        }
        return {name: value for name, value in options.items() if value}
