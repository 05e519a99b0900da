"""A small named actor that outlives Control and lasts as long as the Ray cluster.

The actor passes replica bounds from Control to the autoscaling policy, which runs in Serve's
controller. It also holds what one Control leaves for the next.
"""

import asyncio
import logging
import pickle
import time
from typing import Any, NamedTuple

import ray

from deployments.control.policy import SHARED_STATE_NAME, SHARED_STATE_NAMESPACE

logger = logging.getLogger(__name__)

ON_HEAD_NODE = {"node:__internal_head__": 0.001}
"""Ray resources that place an actor on the head node."""

BoundsByDeployment = dict[tuple[str, str], tuple[int, int]]
"""The lowest and the highest replica count, by the names of a Serve application and deployment."""

# The actor comes back empty if it restarts, so unchanged values are sent again this often.
_RESEND_INTERVAL_S = 5


class SharedState:
    """The actor. Each `owner` is a Serve application, as a cluster may run several Raylooms."""

    def __init__(self) -> None:
        self._bounds: dict[str, BoundsByDeployment] = {}
        self._saved: dict[tuple[str, str], bytes] = {}

    def publish_bounds(self, owner: str, bounds: BoundsByDeployment) -> None:
        self._bounds[owner] = bounds

    def bounds(self, app: str, deployment: str) -> tuple[int, int] | None:
        """One deployment's bounds, whichever owner has published them."""
        for published in self._bounds.values():
            if (app, deployment) in published:
                return published[app, deployment]
        return None

    def save(self, owner: str, name: str, pickled: bytes) -> None:
        self._saved[owner, name] = pickled

    def load(self, owner: str, name: str) -> bytes | None:
        return self._saved.get((owner, name))


class _Sent(NamedTuple):
    """A value that the actor has been given, and when."""

    at: float
    value: Any


class SharedStateClient:
    """Control's calls to the actor. `open` must come first."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._actor: Any = None
        self._sent: dict[str, _Sent] = {}

    async def open(self) -> None:
        """Finds the actor, and starts it if this is the cluster's first Control."""
        self._actor = await asyncio.to_thread(_get_or_start_actor)

    async def publish_bounds(self, bounds: BoundsByDeployment) -> None:
        """Sends the bounds to the actor, unless the same ones were sent a moment ago."""
        if self._is_due("bounds", bounds):
            await self._actor.publish_bounds.remote(self._owner, bounds)
            self._sent["bounds"] = _Sent(time.monotonic(), bounds)

    async def save_if_changed(self, name: str, value: Any) -> None:
        """Saves a value unless it was saved a moment ago. The value must not change afterwards."""
        if self._is_due(name, value):
            await self.save(name, value)
            self._sent[name] = _Sent(time.monotonic(), value)

    async def save(self, name: str, value: Any) -> None:
        """Leaves a value for the next Control to `load`."""
        await self._actor.save.remote(self._owner, name, pickle.dumps(value))

    async def load(self, name: str) -> Any:
        """The value that was last saved under the name, or None if there is no readable one."""
        pickled = await self._actor.load.remote(self._owner, name)
        if pickled is None:
            return None
        try:
            return pickle.loads(pickled)
        except Exception as error:
            # After an upgrade in place, the value may use classes that this release does not have.
            logger.warning("Ignoring the %s that an earlier Control saved: %r", name, error)
            return None

    def _is_due(self, name: str, value: Any) -> bool:
        sent = self._sent.get(name)
        if sent is None or sent.value != value:
            return True
        return time.monotonic() - sent.at >= _RESEND_INTERVAL_S


def _get_or_start_actor() -> Any:
    actor_class: Any = ray.remote(SharedState)
    return actor_class.options(
        name=SHARED_STATE_NAME,
        namespace=SHARED_STATE_NAMESPACE,
        lifetime="detached",
        get_if_exists=True,
        max_restarts=-1,
        num_cpus=0,
        resources=ON_HEAD_NODE,
    ).remote()
