"""Which models a key can see and use."""

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.dispatch.gates import Gate, Gates
from deployments.ingress.http.errors import quote


class Catalog:
    def __init__(self, gates: Gates, control: ControlClient) -> None:
        self._gates = gates
        self._control = control

    def allowed(self, key: Key) -> list[Gate]:
        names = key.limits.models
        return [
            gate for name, gate in self._gates.by_name.items() if names is None or name in names
        ]

    def usable(self, key: Key) -> list[Gate]:
        return [gate for gate in self.allowed(key) if gate.status.accepting]

    def serving(self, key: Key | None = None) -> list[Gate]:
        gates = self.allowed(key) if key else self._gates.by_name.values()
        return [gate for gate in gates if gate.status.state == "serving"]

    def all(self) -> dict[str, Gate]:
        return self._gates.by_name

    async def resolve(self, key: Key, name: str | None) -> Gate:
        """The model a request means: if it names none, the first that the key may use."""
        if name is None:
            name = next((gate.name for gate in self.allowed(key)), next(iter(self._gates.by_name)))
        gate = self._gates.by_name.get(name)
        if gate is None or gate.status.state != "serving":
            await (
                self._control.refresh()
            )  # an admin may have just loaded it, through another ingress
            gate = self._gates.by_name.get(name)
        if gate is None:
            raise not_found(name)
        if gate not in self.allowed(key):
            raise RequestError(
                Failure(403, f"This key may not use {quote(name)}.", "model_not_allowed", "model")
            )
        return gate

    def readiness(self) -> str:
        states = {gate.status.state for gate in self._gates.by_name.values()}
        if "serving" in states or (states and states <= {"sleeping", "unloaded", "draining"}):
            return "ready"
        return "failed" if "failed" in states and "loading" not in states else "loading"


def not_found(name: str) -> RequestError:
    message = f"The model {quote(name)} does not exist. GET /v1/models lists those that do."
    return RequestError(Failure(404, message, "model_not_found", "model"))
