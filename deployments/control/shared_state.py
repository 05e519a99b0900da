"""A small named actor that outlives Control and lasts as long as the Ray cluster.

The actor passes each deployment's scaling from Control to its autoscaling policy, which runs in
Serve's controller. It also holds what one Control leaves for the next. Two Controls run for a few
seconds when a config is applied again, so it takes changes only from the one that has the lead.
"""

import asyncio
import contextlib
import logging
import pickle
import time
import uuid
from typing import Any, NamedTuple

import ray

from deployments.control.policy import (
    LONGEST_POLL_S,
    SHARED_STATE_NAME,
    SHARED_STATE_NAMESPACE,
    Scaling,
)

logger = logging.getLogger(__name__)

ON_HEAD_NODE = {"node:__internal_head__": 0.001}
"""Ray resources that place an actor on the head node."""

ScalingByDeployment = dict[tuple[str, str], Scaling]
"""By the names of a Serve application and deployment."""

# The actor comes back empty if it restarts, so unchanged values are sent again this often.
_RESEND_INTERVAL_S = 5


class Writer(NamedTuple):
    """One Control process."""

    app: str
    """Its Serve application, as a cluster may run several Raylooms."""
    id: str


class SharedState:
    """The actor. A method that takes a `Writer` returns whether that one has the lead."""

    def __init__(self) -> None:
        self._leaders: dict[str, Writer] = {}
        self._leader_heard_at: dict[str, float] = {}
        self._scaling: dict[str, ScalingByDeployment] = {}
        self._scaling_changed = asyncio.Condition()
        self._saved: dict[tuple[str, str], bytes] = {}

    def take_lead(self, writer: Writer) -> None:
        self._leaders[writer.app] = writer

    def confirm_lead(self, writer: Writer) -> bool:
        # After a restart of this actor, the first Control that calls has the lead.
        if self._leaders.setdefault(writer.app, writer) != writer:
            return False
        self._leader_heard_at[writer.app] = time.monotonic()
        return True

    def has_live_leader(self, app: str) -> bool:
        heard_at = self._leader_heard_at.get(app)
        return heard_at is not None and time.monotonic() - heard_at < 2 * _RESEND_INTERVAL_S

    async def publish_scaling(self, writer: Writer, scaling: ScalingByDeployment) -> bool:
        if not self.confirm_lead(writer):
            return False
        self._scaling[writer.app] = scaling
        async with self._scaling_changed:
            self._scaling_changed.notify_all()
        return True

    async def next_scaling(
        self, deployment: tuple[str, str], known: Scaling | None
    ) -> Scaling | None:
        """Returns a deployment's scaling once it differs from `known`, or else after a while."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_POLL_S), self._scaling_changed:
                await self._scaling_changed.wait_for(lambda: self._find(deployment) != known)
        return self._find(deployment)

    def save(self, writer: Writer, name: str, pickled: bytes) -> bool:
        if not self.confirm_lead(writer):
            return False
        self._saved[writer.app, name] = pickled
        return True

    def load(self, app: str, name: str) -> bytes | None:
        return self._saved.get((app, name))

    def _find(self, deployment: tuple[str, str]) -> Scaling | None:
        for published in self._scaling.values():
            if deployment in published:
                return published[deployment]
        return None


class _Sent(NamedTuple):
    """A value that the actor has been given, and when."""

    at: float
    value: Any


class SharedStateClient:
    """Control's calls to the actor. `open` must come first."""

    def __init__(self, app: str) -> None:
        self.has_lost_lead = False
        """Whether a later Control has taken over. This one is then about to be stopped."""
        self._writer = Writer(app, uuid.uuid4().hex)
        self._actor: Any = None
        self._sent: dict[str, _Sent] = {}

    async def open(self) -> None:
        """Finds the actor, and starts it if this is the cluster's first Control."""
        self._actor = await asyncio.to_thread(_get_or_start_actor)

    async def has_live_leader(self) -> bool:
        """Whether a Control has been at work within the last few seconds."""
        return bool(await self._actor.has_live_leader.remote(self._writer.app))

    async def take_lead(self) -> None:
        await self._actor.take_lead.remote(self._writer)

    async def confirm_lead(self) -> bool:
        self.has_lost_lead = not await self._actor.confirm_lead.remote(self._writer)
        return not self.has_lost_lead

    async def publish_scaling(self, scaling: ScalingByDeployment) -> None:
        """Sends the scaling to the actor, unless the same was sent a moment ago."""
        if self._is_due("scaling", scaling):
            self.has_lost_lead = not await self._actor.publish_scaling.remote(self._writer, scaling)
            self._sent["scaling"] = _Sent(time.monotonic(), scaling)

    async def save_if_changed(self, name: str, value: Any) -> None:
        """Saves a value unless it was saved a moment ago. The value must not change afterwards."""
        if self._is_due(name, value):
            await self.save(name, value)
            self._sent[name] = _Sent(time.monotonic(), value)

    async def save(self, name: str, value: Any) -> None:
        """Leaves a value for the next Control to `load`."""
        pickled = pickle.dumps(value)
        self.has_lost_lead = not await self._actor.save.remote(self._writer, name, pickled)

    async def load(self, name: str) -> Any:
        """The value that was last saved under the name, or None if there is no readable one."""
        pickled = await self._actor.load.remote(self._writer.app, name)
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
        # Each version's policy keeps one call waiting.
        max_concurrency=100_000,
        num_cpus=0,
        resources=ON_HEAD_NODE,
    ).remote()
