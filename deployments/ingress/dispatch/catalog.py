"""Which models and adapters exist, and which of them a key can see and use."""

from dataclasses import dataclass
from typing import Literal

from deployments.contracts.adapters import AdapterStatus
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.dispatch.gates import Gate, Gates, load_failed, not_found
from deployments.ingress.http.errors import quote


@dataclass(frozen=True)
class NamedModel:
    """What a client names as `model`: a model, or one of a model's LoRA adapters.

    Permissions, usage and metrics go by the name. Queues, demand and draining go by the gate.
    """

    name: str
    gate: Gate
    """The gate of the model itself, or of the adapter's base."""
    adapter: AdapterStatus | None = None

    @property
    def parent(self) -> str | None:
        """The name of an adapter's base."""
        return self.gate.name if self.adapter else None

    @property
    def refusal(self) -> Failure | None:
        """Why it takes no requests, or None if it does."""
        if self.adapter and self.adapter.error and not self.gate.refusal:
            return load_failed(self.name, self.adapter.error)
        return self.gate.refusal


class Catalog:
    """Looks models up by name or by key."""

    def __init__(self, gates: Gates, control: ControlClient) -> None:
        self._gates = gates
        self._control = control

    def all(self) -> list[NamedModel]:
        """The models, and after them the adapters, so that the first is never an adapter."""
        gates = self._gates.by_name.values()
        models = [NamedModel(gate.name, gate) for gate in gates]
        for gate in gates:
            models += [NamedModel(name, gate, each) for name, each in gate.status.adapters.items()]
        return models

    def allowed(self, key: Key) -> list[NamedModel]:
        """What the key's `models` limit lets it use, whatever its state."""
        return [model for model in self.all() if _may_use(key, model.name)]

    def usable(self, key: Key) -> list[NamedModel]:
        """The allowed models that take requests, which includes those that would load first."""
        return [model for model in self.allowed(key) if model.refusal is None]

    def serving(self, key: Key | None = None) -> list[Gate]:
        """The models that have a replica now: the key's, or all without a key. No adapters."""
        gates = [gate for gate in self._gates.by_name.values() if gate.status.state == "serving"]
        return [gate for gate in gates if key is None or _may_use(key, gate.name)]

    async def resolve(self, key: Key, name: str | None) -> NamedModel:
        """The model that a request names or, if it names none, the first that the key may use."""
        if name is None:
            name = self._default_name(key)
        model = self._find(name)
        if model is None or model.refusal or model.gate.status.state != "serving":
            # An admin may have loaded the model a moment ago, through another ingress.
            await self._control.refresh()
            model = self._find(name)
        if model is None:
            raise not_found(name)
        if not _may_use(key, name):
            message = f"This key may not use {quote(name)}."
            raise RequestError(Failure(403, message, "model_not_allowed", "model"))
        return model

    def readiness(self) -> Literal["ready", "loading", "failed"]:
        """The status that /ready reports. A server whose models are all off on purpose is ready."""
        states = {gate.status.state for gate in self._gates.by_name.values()}
        if "serving" in states:
            return "ready"
        if not states or "loading" in states:
            return "loading"
        return "failed" if "failed" in states else "ready"

    def _default_name(self, key: Key) -> str:
        if key.limits.models is not None and (allowed := self.allowed(key)):
            return allowed[0].name
        return next(iter(self._gates.by_name))

    def _find(self, name: str) -> NamedModel | None:
        gates = self._gates.by_name
        if name in gates:
            return NamedModel(name, gates[name])
        for gate in gates.values():
            if name in gate.status.adapters:
                return NamedModel(name, gate, gate.status.adapters[name])
        return None


def _may_use(key: Key, name: str) -> bool:
    return key.limits.models is None or name in key.limits.models
