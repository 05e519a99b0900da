"""One model's state, worked out from its config, an admin's override, its replicas and its demand.

It knows neither Ray nor the clock. Loading and unloading only move `bounds`, which the scaling policy obeys.
"""

from dataclasses import dataclass

from deployments.config import ModelConfig
from deployments.contracts.reports import Demand, ModelState, ModelStatus, ReplicaReport
from deployments.contracts.requests import LoadOptions, Task
from deployments.control.store.queries import Override

_SERVING_REPORT_LIFETIME_S = 5
# Importing torch and reading weights can hold the GIL, and with it the reports, for a while.
_LOADING_REPORT_LIFETIME_S = 20
_FIRST_RETRY_S = 30
_LAST_RETRY_S = 600
# Outlasts an ingress's report interval, so that a request that woke the model gets to use it.
_SHORTEST_IDLE_S = 2


@dataclass
class Drain:
    deadline: float
    finished: bool | None = None
    """Whether the running requests ended in time; None while they are being waited for."""


class Lifecycle:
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
        self.awake = self._starts_awake
        self.drain: Drain | None = None
        self.error: str | None = None
        self.task: Task | None = None
        self.in_flight = 0
        self.last_used = now
        self.short_since: float | None = None
        """Since when fewer replicas are serving than the floor asks for."""
        self._drain_timeout_s = drain_timeout_s
        self._reports: dict[str, tuple[float, ReplicaReport]] = {}
        self._retry_at: float | None = None
        self._failures = 0
        self._max_context = config.max_context or 0

    @property
    def enabled(self) -> bool:
        return self.override.loaded if self.override else self.config.load != "manual"

    @property
    def _starts_awake(self) -> bool:
        return self.override.loaded if self.override else self.config.load == "startup"

    @property
    def fewest(self) -> int:
        asked = self.override.min_replicas if self.override else None
        return min(self.config.fewest_replicas, self.most) if asked is None else asked

    @property
    def most(self) -> int:
        override = self.override or Override("", loaded=True)
        return override.max_replicas or max(self.config.most_replicas, override.min_replicas or 0)

    @property
    def state(self) -> ModelState:
        if self.drain:
            return "draining"
        if not self.enabled:
            return "unloaded"
        if not self.awake:
            return "sleeping"
        return "serving" if self.replicas("serving") else "failed" if self.error else "loading"

    @property
    def bounds(self) -> tuple[int, int]:
        serving = len(self.replicas("serving"))
        if self.drain and self.drain.finished is None:
            return serving, serving
        if self.drain or not self.awake:
            return 0, 0
        ceiling = self.most
        # A replica that failed waits to be scaled away, so that Serve never gives up on the deployment.
        if self.waits_to_retry or self.replicas("failed"):
            others_loading = self.replicas("loading") and self.replicas("failed")
            ceiling = min(ceiling, len(self._reports) if others_loading else serving)
        return min(max(1, self.fewest), ceiling), ceiling

    @property
    def status(self) -> ModelStatus:
        return ModelStatus(
            app=self.app,
            deployment=self.config.deployment_name,
            state=self.state,
            wakes=self.enabled,
            drain_expired=self.drain is not None and self.drain.finished is False,
            capacity=self.config.max_in_flight * max(1, len(self.replicas("serving"))),
            max_context=self._max_context,
            source=self.config.source or self.config.name,
            revision=self.config.revision,
            draft_model=self.config.draft_model,
            on_gpu=bool(self.config.num_gpus)
            or any(replica.device != "cpu" for replica in self.replicas()),
            task=self.task,
            load_options=LoadOptions(**self.override.options) if self.override else LoadOptions(),
            error=self.error,
        )

    @property
    def waits_to_retry(self) -> bool:
        return self._retry_at is not None

    def replicas(self, state: str | None = None) -> list[ReplicaReport]:
        return [report for _, report in self._reports.values() if state in (None, report.state)]

    def is_idle(self, for_s: float, now: float) -> bool:
        """Whether it may sleep, and has had no request for that long."""
        return (
            self.state == "serving"
            and self.fewest == 0
            and now - self.last_used >= max(for_s, _SHORTEST_IDLE_S)
        )

    def record(self, report: ReplicaReport, now: float) -> None:
        earlier = self._reports.pop(report.id, (now, None))[1]
        if report.state != "stopped":
            self._reports[report.id] = now, report
        if earlier and earlier.state == report.state:
            return
        if report.state == "failed":
            self.fail(report.error or "unknown", now)
        elif report.state == "serving":
            self.task, self._max_context, self.last_used = report.task, report.max_context, now
            if not self.replicas("failed"):
                self._forget_failures()

    def fail(self, reason: str, now: float) -> None:
        self.error, self.short_since = reason, None
        self._retry_at = now + min(_FIRST_RETRY_S * 2 ** min(self._failures, 10), _LAST_RETRY_S)
        self._failures += 1

    def set_override(self, override: Override | None, now: float) -> None:
        if override != self.override:
            self.override = override
            if self._starts_awake:
                self.load(now)
            else:
                self.unload(now)

    def load(self, now: float) -> None:
        self.awake, self.drain, self.last_used = True, None, now
        self._forget_failures()

    def unload(self, now: float) -> Drain:
        self.awake, self.drain = False, self.drain or Drain(now + self._drain_timeout_s)
        self._forget_failures()
        return self.drain

    def advance(self, demand: list[Demand], now: float) -> None:
        self._drop_silent_replicas(now)
        self.in_flight = sum(ingress.running for ingress in demand)
        if self.drain:
            self._advance_drain(self.drain, demand, now)
            return
        if self.enabled and any(
            ingress.waiting or ingress.running or ingress.used for ingress in demand
        ):
            self.awake, self.last_used = True, now
        if self.is_idle(self.config.scale_down_after_s, now):
            self.awake = False
        if self._retry_at is not None and now >= self._retry_at:
            self._retry_at = None
            if self.fewest == 0 and not self.replicas("serving"):  # the next request tries again
                self.awake, self.error = False, None
        if len(self.replicas("serving")) >= self.bounds[0]:
            self.short_since = None
        elif self.short_since is None:
            self.short_since = now

    def _advance_drain(self, drain: Drain, demand: list[Demand], now: float) -> None:
        self.short_since = None
        if drain.finished is None and not any(
            ingress.running or ingress.gate_open for ingress in demand
        ):
            drain.finished = True
        elif drain.finished is None and now >= drain.deadline:
            drain.finished = False
        if drain.finished is not None and not self._reports and not self.in_flight:
            self.drain = None

    def _drop_silent_replicas(self, now: float) -> None:
        for heard, report in list(self._reports.values()):
            if now - heard > (
                _LOADING_REPORT_LIFETIME_S
                if report.state == "loading"
                else _SERVING_REPORT_LIFETIME_S
            ):
                del self._reports[report.id]

    def _forget_failures(self) -> None:
        self.error, self._retry_at, self._failures = None, None, 0
