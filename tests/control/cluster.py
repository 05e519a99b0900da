"""The real Control and a real database in this process, with stand-ins for Serve and Ray."""

import asyncio
from types import SimpleNamespace

import ray
from ray import serve
from ray.serve.schema import ApplicationStatus

from deployments.config import parse_config
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure
from deployments.contracts.reports import IngressReport, ReplicaReport
from deployments.control import deployment, shared_state
from deployments.control.deployment import Control, Wiring
from deployments.control.models.manager import ModelManager
from deployments.control.models.versions import VersionNames
from deployments.control.store.rows import StoredState

APP = "app"
GATE = "gate"
NAMES = VersionNames(APP, "environment")


class LocalHandle:
    """Calls an object's methods in the way that a Ray handle does: `handle.name.remote(...)`."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        async def remote(*arguments, **keywords):
            result = getattr(self.target, name)(*arguments, **keywords)
            return await result if asyncio.iscoroutine(result) else result

        return SimpleNamespace(remote=remote)


class _Control(Control):
    def __del__(self):
        """Serve awaits the real method. The garbage collector would only warn about it."""


class Cluster:
    """What outlives a Control: Serve's applications and the shared state actor."""

    def __init__(self, monkeypatch):
        self.control = None
        self.apps = set()
        self.own_status = ApplicationStatus.RUNNING
        self.shared_state = LocalHandle(shared_state.SharedState())
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(serve, "get_deployment_handle", lambda *names: None)
        monkeypatch.setattr(serve, "status", self._status)
        monkeypatch.setattr(serve, "run_many", lambda targets, **_: self.apps.add(targets[0].name))
        monkeypatch.setattr(serve, "delete", self.apps.remove)
        monkeypatch.setattr(ray, "cluster_resources", dict)
        monkeypatch.setattr(ray, "available_resources", dict)
        monkeypatch.setattr(ray, "nodes", list)
        monkeypatch.setattr(shared_state, "_get_or_start_actor", lambda: self.shared_state)
        monkeypatch.setattr(deployment, "configure_logging", lambda level: None)
        monkeypatch.setattr(deployment, "_FIRST_REPORTS_WAIT_S", 0)

    def _status(self):
        running = SimpleNamespace(status=ApplicationStatus.RUNNING, deployments={})
        own = SimpleNamespace(status=self.own_status)
        return SimpleNamespace(applications=dict.fromkeys(self.apps, running) | {APP: own})

    def lose_the_head(self):
        """Leaves only the database."""
        self.control._background.cancel()
        self.control = None
        self.apps.clear()
        self.shared_state.target = shared_state.SharedState()

    async def start_control(self, *entries, wait=True, kills_earlier=True, **settings):
        """Starts a Control with these models in its config. An earlier one ends as if killed."""
        if self.control and kills_earlier:
            self.control._background.cancel()
            self.shared_state.target._leader_heard_at.clear()
        context = SimpleNamespace(app_name=APP, deployment="control")
        self._monkeypatch.setattr(serve, "get_replica_context", lambda: context)
        self.control = object.__new__(_Control)
        config = parse_config({"models": list(entries) or [{"name": "m"}]} | settings)
        wiring = Wiring(GATE, "environment", bind_model=lambda *_: None, download=None)
        await self.control.__init__(config, wiring)
        if wait:
            await until(self.view)

    async def view(self, **demand):
        """What an ingress gets from Control. It has no requests, unless it gives some by model."""
        return await self.control.sync(IngressReport("ingress", 1, None, demand, {}, {}, None))

    async def reread(self):
        """Has Control read the database now, and not at its next turn."""
        await self.control._state.reread_store()

    async def admin(self, method, *arguments):
        """The result of one of `AdminCalls`, or its `Failure`."""
        return await self.control.administer(Call(method, *arguments))

    async def app_of(self, model):
        """The application of the model's current version."""
        return next(iter((await self.view()).models[model].versions))

    async def report(self, model, replica, state, app=None, **fields):
        """Sends a report in the name of one of the model's replicas, and returns the answer."""
        app = app or await self.app_of(model)
        report = ReplicaReport(app, model, replica, "node", 1, "cpu", state, **fields)
        return await self.control.report(report, [])


def manager_of(*entries, stored=None, bind_model=None, download=None, **settings):
    """The models of a Control that has read its database, and has not resumed yet."""
    config = parse_config({"models": list(entries) or [{"name": "m"}]} | settings)
    models = ModelManager(config, NAMES, bind_model, download)
    models.adopt(stored or StoredState())
    return models


async def until(check):
    """Polls until `check` gives something true. The limit only guards against a hang."""
    async with asyncio.timeout(30):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def code_of(failure):
    assert isinstance(failure, Failure), failure
    return failure.status, failure.code
