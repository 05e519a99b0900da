"""Which models, adapters and aliases exist, and which of them a key can see and use."""

from dataclasses import dataclass, replace
from typing import Literal

from deployments.config import AliasConfig
from deployments.contracts.adapters import AdapterStatus
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.requests import Prompt
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.dispatch.aliases import conversation_of, models_in_order
from deployments.ingress.dispatch.gates import Gate, Gates, load_failed, not_found
from deployments.ingress.http.errors import quote

# What huggingface_hub and TGI's examples send when they know only a server's address.
_PLACEHOLDER_NAMES = ("dummy", "tgi")


@dataclass(frozen=True)
class NamedModel:
    """What a client names as `model`: a model, one of a model's LoRA adapters, or an alias.

    Permissions go by the name. Queues, demand and draining go by the gate.
    """

    name: str
    gate: Gate
    """The gate of the model itself, of the adapter's base, or of the alias's main target."""
    adapter: AdapterStatus | None = None
    hides_gate: bool = False
    """Whether the key may not use the gate's own model, and so must not learn of it."""
    shown_as: str | None = None
    """For an alias's target that the key may not use by its own name: the alias's name."""

    @property
    def parent(self) -> str | None:
        """The name of an adapter's base."""
        return self.gate.name if self.adapter and not self.hides_gate else None

    @property
    def source(self) -> str:
        """Where its weights are from. That is often the name of the gate's model."""
        return self.name if self.hides_gate else self.gate.status.source

    @property
    def refusal(self) -> Failure | None:
        """Why it takes no requests, or None if it does."""
        if self.adapter and self.adapter.error and not self.gate.refusal:
            return load_failed(self.name, self.adapter.error)
        return self.gate.refusal

    @property
    def is_serving(self) -> bool:
        return self.gate.status.state == "serving" and self.refusal is None


class Catalog:
    """Looks models up by name or by key."""

    def __init__(self, gates: Gates, control: ControlClient) -> None:
        self._gates = gates
        self._control = control

    def all(self) -> list[NamedModel]:
        """The models first, so that one of them is the default, then adapters and aliases."""
        gates = self._gates.by_name.values()
        models = [NamedModel(gate.name, gate) for gate in gates]
        for gate in gates:
            models += [NamedModel(name, gate, each) for name, each in gate.status.adapters.items()]
        for name, alias in self._control.aliases.items():
            if not self._find(name) and (named := self._alias_as_model(alias)):
                models.append(named)
        return models

    def allowed(self, key: Key) -> list[NamedModel]:
        """What the key's `models` limit lets it use, whatever its state."""
        return [_as_seen_by(key, model) for model in self.all() if key.may_use(model.name)]

    def usable(self, key: Key) -> list[NamedModel]:
        """The allowed models that take requests, which includes those that would load first."""
        return [model for model in self.allowed(key) if model.refusal is None]

    def serving(self, key: Key | None = None) -> list[Gate]:
        """The models that have a replica now: the key's, or all without a key. No adapters."""
        gates = [gate for gate in self._gates.by_name.values() if gate.status.state == "serving"]
        return [gate for gate in gates if key is None or key.may_use(gate.name)]

    async def resolve(self, key: Key, name: str | None) -> NamedModel:
        """What a request names or, if it names nothing, the first model that the key may use."""
        name = self._meant_name(key, name)
        first, *_ = await self.candidates(key, name)
        if first.name == name:
            return _as_seen_by(key, first)
        alias = self._alias_as_model(self._control.aliases[name]) or NamedModel(name, first.gate)
        return _as_seen_by(key, alias)

    async def candidates(
        self, key: Key, name: str | None, prompt: Prompt | None = None
    ) -> list[NamedModel]:
        """The models and adapters that may answer, in order. Only an alias has more than one."""
        name = self._meant_name(key, name)
        # This comes first, so that the answer does not tell a hidden model from a missing one.
        if not key.may_use(name):
            raise _not_allowed(quote(name))
        models = self._candidates(key, name, prompt)
        if not any(model.is_serving for model in models):
            # An admin may have loaded the model a moment ago, through another ingress.
            await self._control.refresh()
            models = self._candidates(key, name, prompt)
        if not models and name not in self._control.aliases:
            raise not_found(name)
        if not models:
            message = f"All the models of the alias {quote(name)} have been removed."
            raise RequestError(Failure(503, message, "model_not_loaded", "model"))
        return models

    def readiness(self) -> Literal["ready", "loading", "failed"]:
        """The status that /ready reports. A server whose models are all off on purpose is ready."""
        states = {gate.status.state for gate in self._gates.by_name.values()}
        if "serving" in states:
            return "ready"
        if not states or "loading" in states:
            return "loading"
        return "failed" if "failed" in states else "ready"

    def _meant_name(self, key: Key, name: str | None) -> str:
        """A placeholder means the key's only model. Any other unknown name stays an error."""
        if name is None:
            return self._default_name(key)
        if name in _PLACEHOLDER_NAMES:
            allowed = self.allowed(key)
            if len(allowed) == 1:
                return allowed[0].name
        return name

    def _default_name(self, key: Key) -> str:
        if key.limits.models is None:
            return next(iter(self._gates.by_name))
        if allowed := self.allowed(key):
            return allowed[0].name
        raise _not_allowed("any of this server's models")

    def _candidates(self, key: Key, name: str, prompt: Prompt | None) -> list[NamedModel]:
        if model := self._find(name):
            return [model]
        alias = self._control.aliases.get(name)
        if alias is None:
            return []
        targets = self._existing(models_in_order(alias, conversation_of(key.id, prompt)))
        return [
            each if key.may_use(each.name) else replace(each, shown_as=name) for each in targets
        ]

    def _alias_as_model(self, alias: AliasConfig) -> NamedModel | None:
        """An alias is described by its heaviest target that takes requests."""
        targets = sorted(alias.targets, key=lambda target: -target.weight)
        names = [target.model for target in targets if target.weight]
        models = self._existing(names + alias.fallbacks)
        if not models:
            return None
        main = next((model for model in models if model.refusal is None), models[0])
        return NamedModel(alias.name, main.gate)

    def _existing(self, names: list[str]) -> list[NamedModel]:
        return [model for name in names if (model := self._find(name))]

    def _find(self, name: str) -> NamedModel | None:
        gates = self._gates.by_name
        if name in gates:
            return NamedModel(name, gates[name])
        for gate in gates.values():
            if name in gate.status.adapters:
                return NamedModel(name, gate, gate.status.adapters[name])
        return None


def _as_seen_by(key: Key, model: NamedModel) -> NamedModel:
    return model if key.may_use(model.gate.name) else replace(model, hides_gate=True)


def _not_allowed(what: str) -> RequestError:
    message = f"This key may not use {what}. GET /v1/models lists the models that it may use."
    return RequestError(Failure(403, message, "model_not_allowed", "model"))
