"""Control's models on a made-up clock, with stand-ins for Serve, its GPUs and one ingress."""

import asyncio
import itertools
from dataclasses import dataclass
from types import SimpleNamespace

from ray.serve.schema import ServeStatus

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import Demand, IngressReport, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models import manager, slow_loads
from deployments.control.models.hardware import GpuNode, Resources
from tests.control.cluster import manager_of

LOAD_S = 6
PLACEMENT_TIMEOUT_S = 10
_numbers = itertools.count()


@dataclass(eq=False)
class Replica:
    app: str
    config: ModelConfig
    gpus: list[int]
    started: int
    id: str
    state: str = "loading"


class Simulation:
    """A source that starts with "broken" fails to load, and one named "absent" to download."""

    def __init__(self, monkeypatch, gpus, **entry):
        self.now = 0
        self.replicas = []
        self.streams = []
        """The application that each running stream is on."""
        self.history = []
        """For each second, the model's state and the sources of the replicas that serve."""
        self.status = None
        self.waiting = 0
        self.busy = set()
        """The models whose load asks for all the replicas that they may have."""
        self.models = None
        self._gpus = gpus
        self._ingresses = Ingresses()
        clock = SimpleNamespace(monotonic=lambda: self.now)
        for module in (manager, slow_loads):
            monkeypatch.setattr(module, "time", clock)
        self.apply(**entry)

    @property
    def model(self):
        return self.models.by_name["m"]

    def serving(self):
        return sorted(each.config.source for each in self.replicas if each.state == "serving")

    def apply(self, saved_state_is_lost=False, others=(), **entry):
        """Starts the next Control, with this entry for the model in its config, and `others`."""
        saved = self.models.saved_versions if self.models and not saved_state_is_lost else []
        self.models = manager_of(
            *others,
            {"name": "m"} | entry,
            download=_download,
            placement_timeout_s=PLACEMENT_TIMEOUT_S,
        )
        self._report_replicas()
        self._report_demand()
        self.models.resume(saved, self._ingresses)
        self.history = []

    def start_stream(self):
        app = next(app for app, share in self.status.versions.items() if share)
        self.streams.append(app)

    async def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self._report_replicas()
            self._report_demand()
            self.models.advance(self._ingresses)
            self.status = self.models.statuses().get("m")
            self._scale()
            self.models._slow_loads.check(
                self.models.by_name.values(), ServeStatus(), self._resources()
            )
            await asyncio.sleep(0)
            self.history.append((self.status and self.status.state, self.serving()))
            for app in self.streams:
                assert any(each.app == app for each in self.replicas), "a stream lost its version"

    def _scale(self):
        versions = [each for model in self.models.by_name.values() for each in model.versions]
        bounds = {version.app: version.bounds for version in versions}
        for app in {replica.app for replica in self.replicas}:
            # Serve stops the replicas that are still starting first.
            own = sorted(self._replicas_of(app), key=lambda each: each.state != "serving")
            for surplus in own[bounds.get(app, (0, 0))[1] :]:
                self.replicas.remove(surplus)
                surplus.state = "stopped"
                self._report(surplus)
        for version in versions:
            needed = version.config.ranks
            wanted = version.bounds[version.config.name in self.busy]
            for _ in range(wanted - len(self._replicas_of(version.app))):
                if len(free := self._free_gpus()) >= needed:
                    number = str(next(_numbers))
                    replica = Replica(version.app, version.config, free[:needed], self.now, number)
                    self.replicas.append(replica)

    def _replicas_of(self, app):
        return [replica for replica in self.replicas if replica.app == app]

    def _free_gpus(self):
        taken = {gpu for replica in self.replicas for gpu in replica.gpus}
        return [gpu for gpu in range(self._gpus) if gpu not in taken]

    def _resources(self):
        free = {"GPU": len(self._free_gpus())}
        return Resources({"GPU": self._gpus}, free, (GpuNode("node", self._gpus),))

    def _report_replicas(self):
        for replica in self.replicas:
            if replica.state == "loading" and self.now >= replica.started + LOAD_S:
                is_broken = replica.config.source.startswith("broken")
                replica.state = "failed" if is_broken else "serving"
            self._report(replica)

    def _report(self, replica):
        first, *others = (f"cuda:{gpu}" for gpu in replica.gpus)
        where = ("node", 1, first, replica.state, tuple(others))
        details = {"error": "it has no config.json", "config": replica.config}
        self.models.record(
            ReplicaReport(replica.app, replica.config.name, replica.id, *where, **details)
        )

    def _report_demand(self):
        versions = self.status.versions if self.status else {}
        in_use = (*self.streams, *(app for app, share in versions.items() if share))
        is_open = bool(self.status) and self.status.state == "serving"
        demand = {"m": Demand(self.waiting, len(self.streams), False, is_open, versions=in_use)}
        self._ingresses.record(IngressReport("ingress", 1, None, demand, {}, {}, None), self.now)


async def _download(config, commits, nodes):
    if config.source == "absent":
        raise RequestError(Failure(422, "there is no such repository"))
    yield
