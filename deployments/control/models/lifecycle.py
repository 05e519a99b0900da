"""The state of one version of a model, from its config, an admin's override, replicas and demand.

This module calls neither Ray nor the clock. Loading and unloading only change `Lifecycle.bounds`,
and the autoscaling policy then starts or stops the replicas.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from deployments.config import MAX_REPLICAS, ModelConfig
from deployments.contracts.reports import (
    Demand,
    ModelState,
    ModelStatus,
    ReplicaReport,
    ReplicaState,
)
from deployments.contracts.requests import LoadOptions, Task
from deployments.control.policy import Scaling
from deployments.control.store.rows import Override

_REPORT_LIFETIME_S = 5
# Importing torch and reading weights can hold a replica's GIL, and so delay its reports.
_LOADING_REPORT_LIFETIME_S = 20
SHORTEST_BACKOFF_S = 30
LONGEST_BACKOFF_S = 600
# A model stays up for longer than an ingress's report interval, so that the request that woke
# the model gets to use it.
_SHORTEST_IDLE_S = 2
# An ingress holds each of them in memory.
_MOST_LOW_PRIORITY_REQUESTS = 4096


@dataclass
class Drain:
    """An unload in progress: running requests may go on until the deadline."""

    deadline: float
    finished_in_time: bool | None = None
    """Whether the running requests ended before the deadline. None while that is still open."""


class _Received(NamedTuple):
    """A replica's report, and when it arrived."""

    at: float
    report: ReplicaReport


class Lifecycle:
    """The state machine of one version. Outside a rollout, that is the state of its model."""

    def __init__(
        self,
        config: ModelConfig,
        app: str,
        override: Override | None,
        drain_timeout_s: float,
        now: float,
    ) -> None:
        self.config = config
        self.app = app
        self.override = override
        self.wants_replicas = self.loads_without_a_request
        """False while the model is asleep, draining or unloaded."""
        self.rollout_bounds: tuple[int, int] | None = None
        """The replica counts that a rollout asks for, in place of the model's own."""
        self.may_grow = True
        """False while another model's rollout frees a GPU, which it must get back."""
        self.has_served = False
        self.drain: Drain | None = None
        self.error: str | None = None
        """Why a load has just failed. It keeps a model without replicas from taking requests."""
        self.last_error: str | None = None
        """As `error`, but it stays while the model sleeps, until a replica serves."""
        self.task: Task | None = None
        self.takes_images: bool | None = None
        self.in_flight = 0
        self.last_used = now
        self.below_minimum_since: float | None = None
        """Since when fewer replicas have been serving than the lower bound asks for."""
        self._drain_timeout_s = drain_timeout_s
        self._latest: dict[str, _Received] = {}
        self._retry_at: float | None = None
        self._next_backoff_s = SHORTEST_BACKOFF_S
        # A backoff only holds back growth. These replicas are replaced at once if they die.
        self._serving_at_failure = 0
        self._max_context = config.max_context or 0

    @property
    def enabled(self) -> bool:
        """Whether the model may run at all. A sleeping model is enabled; an unloaded one is not."""
        if self.override:
            return self.override.loaded
        return self.config.load != "manual"

    @property
    def loads_without_a_request(self) -> bool:
        if self.override:
            return self.override.loaded
        return self.config.load == "startup"

    @property
    def min_replicas(self) -> int:
        """The admin's minimum, or else the config's. A model whose minimum is 0 may sleep."""
        load = self._admins_load
        if load and load.min_replicas is not None:
            return load.min_replicas
        return min(self.config.fewest_replicas, self.max_replicas)

    @property
    def max_replicas(self) -> int:
        """The admin's maximum, or else the config's, raised to fit the admin's minimum."""
        load = self._admins_load
        if load is None:
            return self.config.most_replicas
        if load.max_replicas:
            return load.max_replicas
        return max(self.config.most_replicas, load.min_replicas or 0)

    @property
    def _admins_load(self) -> Override | None:
        """An unload keeps the settings of the load before it, but they are not in force."""
        return self.override if self.override and self.override.loaded else None

    @property
    def serving_count(self) -> int:
        return len(self.replicas("serving"))

    @property
    def has_minimum(self) -> bool:
        return self.serving_count >= max(1, self.min_replicas)

    @property
    def in_backoff(self) -> bool:
        """Whether a load has failed, and it is too early to try again."""
        return self._retry_at is not None

    @property
    def state(self) -> ModelState:
        if self.drain:
            return "draining"
        if not self.enabled:
            return "unloaded"
        if not self.wants_replicas:
            return "sleeping"
        if self.serving_count:
            return "serving"
        if self.error and not self._serving_at_failure:
            return "failed"
        return "loading"

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest replica count that the autoscaling policy may choose."""
        if self.drain and self.drain.finished_in_time is None:
            return self.serving_count, self.serving_count
        if self.drain or not self.wants_replicas:
            return 0, 0
        lowest, highest = self.rollout_bounds or (max(1, self.min_replicas), self.max_replicas)
        if not self.may_grow and any(replica.on_gpu for replica in self.replicas()):
            highest = max(lowest, min(highest, len(self.replicas())))
        highest = min(highest, self._limit_after_failure())
        return min(lowest, highest), highest

    @property
    def scaling(self) -> Scaling:
        return *self.bounds, self.config.target_ongoing_requests, self.config.scale_down_after_s

    @property
    def status(self) -> ModelStatus:
        """What the ingresses are told about the model."""
        has_gpu_replica = any(replica.on_gpu for replica in self.replicas())
        asks_for_gpu = bool(self.config.num_gpus or self.config.accelerator_type)
        options = self._admins_load.options if self._admins_load else {}
        comfortable_load = min(self.config.target_ongoing_requests, self.config.max_batch_size)
        return ModelStatus(
            versions={self.app: max(1, self.serving_count)},
            deployment=self.config.deployment_name,
            state=self.state,
            wakes=self.enabled,
            drain_expired=self.drain is not None and self.drain.finished_in_time is False,
            capacity=self.config.max_in_flight * max(1, self.serving_count),
            max_context=self._max_context,
            source=self.config.source or self.config.name,
            revision=self.config.revision,
            draft_model=self.config.draft_model,
            on_gpu=asks_for_gpu or has_gpu_replica,
            task=self.task,
            takes_images=self.takes_images,
            load_options=LoadOptions(**options),
            error=self.error,
            held_adapters={each.id: each.adapters for each in self.replicas("serving")},
            routing_slack=max(1, comfortable_load / 2),
            low_priority_capacity=self.low_priority_capacity(self.serving_count),
        )

    def low_priority_capacity(self, replicas: int) -> int:
        """Enough requests to fill that many replicas, and to make the policy start another."""
        config = self.config
        replicas = max(1, replicas)
        # A second batch waits in each replica, so that no slot is empty while replies travel.
        wanted = 2 * config.max_batch_size * replicas
        if replicas < self.max_replicas:
            wanted = max(wanted, math.ceil(config.target_ongoing_requests * (replicas + 1)))
        return min(wanted, config.max_in_flight * replicas, _MOST_LOW_PRIORITY_REQUESTS)

    def replicas(self, state: ReplicaState | None = None) -> list[ReplicaReport]:
        """The latest report of each replica, or of each replica that is in the given state."""
        reports = [received.report for received in self._latest.values()]
        return [report for report in reports if state is None or report.state == state]

    def is_in_use(self, demand: list[Demand]) -> bool:
        """Whether any ingress has requests on this version, or may still send it some."""
        return any(self.app in ingress.versions for ingress in demand)

    def may_sleep(self, after_idle_s: float, now: float) -> bool:
        """Whether the model may scale to zero, and has had no request for `after_idle_s`."""
        is_idle = now - self.last_used >= max(after_idle_s, _SHORTEST_IDLE_S)
        return self.state == "serving" and self.min_replicas == 0 and is_idle

    def record(self, report: ReplicaReport, now: float) -> None:
        """Takes a replica's report, and reacts if the replica has just loaded or just failed."""
        earlier = self._latest.pop(report.id, None)
        if report.state != "stopped":
            self._latest[report.id] = _Received(now, report)
        if earlier and earlier.report.state == report.state:
            return
        if report.state == "failed":
            self.fail(report.error or "unknown", now)
        elif report.state == "serving":
            self.has_served = True
            self.task = report.task
            self.takes_images = report.takes_images
            self._max_context = report.max_context
            self.last_used = now
            if self.replicas("failed"):
                self._serving_at_failure = max(self._serving_at_failure, self.serving_count)
            else:
                self._forget_failures()

    def fail(self, cause: str, now: float) -> None:
        """Notes a failed load, and starts a backoff that doubles with each failure in a row."""
        self.error = cause
        self.last_error = cause
        self.below_minimum_since = None
        self._serving_at_failure = self.serving_count
        self._retry_at = now + self._next_backoff_s
        self._next_backoff_s = min(2 * self._next_backoff_s, LONGEST_BACKOFF_S)

    def configure(self, config: ModelConfig, override: Override | None, now: float) -> None:
        """Takes other scaling settings. A model that becomes `on_demand` keeps running for now."""
        has_new_load = config.load != self.config.load
        self.config = config
        if not has_new_load:
            self.set_override(override, now)
            return
        self.override = override
        if self.loads_without_a_request:
            self.load(now)
        elif not self.enabled:
            self.unload(now)

    def set_override(self, override: Override | None, now: float) -> None:
        """Loads or unloads the model if the override differs from the one in force."""
        if override == self.override:
            return
        self.override = override
        if self.loads_without_a_request:
            self.load(now)
        else:
            self.unload(now)

    def load(self, now: float) -> None:
        """Asks for replicas at once, which cancels any drain or backoff."""
        self.wants_replicas = True
        self.drain = None
        self.last_used = now
        self._forget_failures()

    def unload(self, now: float) -> Drain:
        """Starts a drain, or joins the one in progress."""
        self.wants_replicas = False
        self.drain = self.drain or Drain(deadline=now + self._drain_timeout_s)
        self._forget_failures()
        return self.drain

    def advance(self, demand: list[Demand], now: float) -> None:
        """Makes the changes of state that follow from the time and from each ingress's demand."""
        self._drop_silent_replicas(now)
        self.in_flight = sum(ingress.running for ingress in demand)
        if self.drain:
            self._advance_drain(self.drain, demand, now)
            return

        is_in_use = any(ingress.waiting or ingress.running or ingress.used for ingress in demand)
        if self.enabled and is_in_use:
            self.wants_replicas = True
            self.last_used = now
        if self.may_sleep(self.config.scale_down_after_s, now):
            self.wants_replicas = False
        if self._retry_at is not None and now >= self._retry_at:
            self._end_backoff()

        lowest, _ = self.bounds
        if self.serving_count >= lowest:
            self.below_minimum_since = None
        elif self.below_minimum_since is None:
            self.below_minimum_since = now

    def _limit_after_failure(self) -> int:
        """The most replicas that the model may have, given how its loads have gone.

        A replica that fails to load does not exit, because Serve would then give up on the
        deployment. The replica waits for this limit to scale it away.
        """
        if self.replicas("failed") and self.replicas("loading"):
            # Serve cannot tell a failed replica from a loading one, and might stop the wrong one.
            return len(self.replicas())
        if self.replicas("failed"):
            return self.serving_count
        if self.in_backoff:
            return max(self.serving_count, self._serving_at_failure)
        return MAX_REPLICAS

    def _end_backoff(self) -> None:
        self._retry_at = None
        if self.min_replicas == 0 and self.state in ("failed", "sleeping"):
            # The model sleeps instead of retrying now. Its next request retries the load.
            self.wants_replicas = False
            self.error = None

    def _advance_drain(self, drain: Drain, demand: list[Demand], now: float) -> None:
        self.below_minimum_since = None
        if drain.finished_in_time is None:
            # An ingress whose gate is open has not heard of the unload, and may admit more.
            is_busy = any(ingress.running or ingress.gate_open for ingress in demand)
            if not is_busy:
                drain.finished_in_time = True
            elif now >= drain.deadline:
                drain.finished_in_time = False
        if drain.finished_in_time is not None and not self.replicas() and not self.in_flight:
            self.drain = None

    def _drop_silent_replicas(self, now: float) -> None:
        for received_at, report in list(self._latest.values()):
            is_loading = report.state == "loading"
            lifetime_s = _LOADING_REPORT_LIFETIME_S if is_loading else _REPORT_LIFETIME_S
            if now - received_at > lifetime_s:
                del self._latest[report.id]

    def _forget_failures(self) -> None:
        self.error = None
        self.last_error = None
        self._retry_at = None
        self._next_backoff_s = SHORTEST_BACKOFF_S
        self._serving_at_failure = 0
