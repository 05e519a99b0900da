"""Which models exist, and which of them a key can see and use."""

from typing import Literal

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.dispatch.gates import Gate, Gates
from deployments.ingress.http.errors import quote


class Catalog:
    """Looks models up by name or by key. Each model is represented by its gate."""

    def __init__(self, gates: Gates, control: ControlClient) -> None:
        self._gates = gates
        self._control = control

    def all(self) -> dict[str, Gate]:
        return self._gates.by_name

    def allowed(self, key: Key) -> list[Gate]:
        """The models that the key's `models` limit lets it use, whatever their state."""
        names = key.limits.models
        return [gate for gate in self.all().values() if names is None or gate.name in names]

    def usable(self, key: Key) -> list[Gate]:
        """The allowed models that take requests, which includes those that would load first."""
        return [gate for gate in self.allowed(key) if gate.status.accepting]

    def serving(self, key: Key | None = None) -> list[Gate]:
        """The models that have a replica now: the key's, or all without a key."""
        gates = self.allowed(key) if key else self.all().values()
        return [gate for gate in gates if gate.status.state == "serving"]

    async def resolve(self, key: Key, name: str | None) -> Gate:
        """The model that a request names or, if it names none, the first that the key may use."""
        if name is None:
            candidates = self.allowed(key) or list(self.all().values())
            name = candidates[0].name
        gate = self.all().get(name)
        if gate is None or gate.status.state != "serving":
            # An admin may have loaded the model a moment ago, through another ingress.
            await self._control.refresh()
            gate = self.all().get(name)
        if gate is None:
            raise not_found(name)
        if gate not in self.allowed(key):
            message = f"This key may not use {quote(name)}."
            raise RequestError(Failure(403, message, "model_not_allowed", "model"))
        return gate

    def readiness(self) -> Literal["ready", "loading", "failed"]:
        """The status that /ready reports. A server whose models are all off on purpose is ready."""
        states = {gate.status.state for gate in self.all().values()}
        if "serving" in states:
            return "ready"
        if not states or "loading" in states:
            return "loading"
        return "failed" if "failed" in states else "ready"


def not_found(name: str) -> RequestError:
    message = f"The model {quote(name)} does not exist. GET /v1/models lists those that do."
    return RequestError(Failure(404, message, "model_not_found", "model"))
