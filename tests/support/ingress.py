"""A real ingress without Ray. Fakes stand where Serve's handles to Control and a model would."""

import asyncio
import contextlib
import functools
import inspect
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import httpx
from fastapi import FastAPI
from fastapi.routing import APIRoute
from ray import serve
from ray.serve.schema import ServeStatus
from starlette.routing import compile_path

from deployments.config import AppConfig, KeyLimits
from deployments.contracts.changes import Changes, Cursor
from deployments.contracts.events import Accepted, AcceptedPrompt, Delta
from deployments.contracts.keys import Key, KeySet, hash_key
from deployments.contracts.reports import ClusterView, ModelStatus
from deployments.contracts.requests import LoadOptions
from deployments.contracts.usage import Usage, today
from deployments.control.spending import Spending
from deployments.ingress.deployment import Ingress
from tests.support.channels import FakeHandle, until_sent

ADMIN = {"x-api-key": "admin"}
USER = {"x-api-key": "user"}
COMPLETION = {"model": "m", "prompt": "Count"}
ACCEPTED = Accepted("0" * 32, [AcceptedPrompt([7, 8, 9], seed=5)], "commit", "fp", 0.7, 0.9)
SERVING = ModelStatus(
    versions={"app": 1},
    deployment="model-m",
    state="serving",
    wakes=True,
    drain_expired=False,
    capacity=8,
    max_context=100,
    source="m",
    revision=None,
    draft_model=None,
    on_gpu=False,
    task="generate",
    load_options=LoadOptions(),
)


def token(number, finish_reason=None):
    """The event for one generated token, whose text is its number."""
    return [Delta(0, [number], str(number), finish_reason=finish_reason)]


class FakeControl:
    """Answers syncs. A test replaces `answer` to answer admin calls and record queries."""

    def __init__(self):
        self.keys = {
            hash_key("admin"): Key("key_admin", "admin", admin=True),
            hash_key("user"): Key("key_user", "user", admin=False),
        }
        self.unreadable_keys = {}
        self.status = SERVING
        self.other_models = {}
        self.aliases = {}
        self.has_jobs_to_adopt = False
        self.has_batches_to_adopt = False
        self.syncs = 0
        self.syncs_to_miss = 0
        self.calls = []
        self.reported_usage = {}
        self.spending = Spending()
        self.last_report = None
        self.outcomes = []
        self.audit = SimpleNamespace(remote=self._start_audit)
        self.sync = SimpleNamespace(remote=self._sync)
        self.administer = self.query_records = SimpleNamespace(remote=self._start_call)
        self.query_batches = self.query_records

    async def answer(self, call):
        return True

    def limit_user(self, **limits):
        digest = hash_key("user")
        self.keys[digest] = replace(self.keys[digest], limits=KeyLimits(**limits))

    async def wait_for_syncs(self, count):
        target = self.syncs + count
        while self.syncs < target:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    async def billed(self):
        """All usage that the ingress has reported, once its requests so far are included."""
        await self.wait_for_syncs(2)
        return Usage(*map(sum, zip(*self.reported_usage.values(), strict=True)))

    async def _sync(self, report):
        self.syncs += 1
        if self.syncs_to_miss:
            self.syncs_to_miss -= 1
            raise TimeoutError
        self.reported_usage |= report.usage
        self.last_report = report
        keys = KeySet(
            str(self.syncs), dict(self.keys), ever_had_key=True, unreadable=self.unreadable_keys
        )
        models = {"m": self.status} | self.other_models
        self.spending.count({(report.id, scope): used for scope, used in report.usage.items()})
        spent = self.spending.since(report.spent_cursor)
        no_loads = Changes(Cursor(), True, {})
        view = ClusterView(keys, models, 1, no_loads, today(), spent, report.sequence, self.aliases)
        return replace(
            view,
            has_jobs_to_adopt=self.has_jobs_to_adopt,
            has_batches_to_adopt=self.has_batches_to_adopt,
        )

    def _start_audit(self, outcomes):
        self.outcomes += outcomes
        return asyncio.ensure_future(asyncio.sleep(0))

    def _start_call(self, call, attempt=None):
        self.calls.append(call.method_name)
        return asyncio.ensure_future(self.answer(call))


class FakeModel(FakeHandle):
    """Plays one script a call: events to send, functions to await, and exceptions.

    An exception stands for the replica's death, and breaks its channel.
    """

    def __init__(self, scripts):
        super().__init__()
        self.scripts = list(scripts)
        self.calls = []
        self.requests = []
        self.call_options = []
        self.was_cancelled = asyncio.Event()
        self.add_replica("replica", self._play)

    async def _play(self, options, call):
        self.calls.append(call)
        self.requests.append(call.arguments[0])
        self.call_options.append(options)
        try:
            for step in self.scripts.pop(0):
                if isinstance(step, Exception):
                    await until_sent()
                    self.replicas["replica"].break_channels(step)
                    return
                if callable(step):
                    await until_sent()
                    await step()
                else:
                    yield step
        except asyncio.CancelledError:
            self.was_cancelled.set()
            raise


class LocalModel(FakeHandle):
    """Passes each call to a replica's real service, in this process."""

    def __init__(self, service):
        super().__init__()
        self.add_replica("replica", self._serve)
        self._service = service

    async def _serve(self, options, call):
        """As in a replica, a call gives either events or one result."""
        work = call.run_on(self._service)
        if inspect.isawaitable(work):
            yield await work
            return
        async with contextlib.aclosing(work):
            async for event in work:
                yield event


@contextlib.asynccontextmanager
async def running_ingress(
    *scripts, service=None, root_path="", pull=None, syncs_to_miss=0, **settings
):
    """Yields the HTTP client, the app and the fakes. The ingress syncs every few milliseconds.

    The model "m" plays `scripts`, unless a real `service` is given. A test can put other fakes in
    `apps`, under the names of their versions' applications.
    """
    config = AppConfig(models=[{"name": "m"}], **{"access_log": False} | settings)
    control = FakeControl()
    control.syncs_to_miss = syncs_to_miss
    model = LocalModel(service) if service else FakeModel(scripts)
    apps = {}
    with (
        mock.patch.object(serve, "get_deployment_handle", lambda _, app: apps.get(app, model)),
        mock.patch.object(serve, "status", ServeStatus),
        mock.patch.object(serve, "get_replica_context"),
        mock.patch.multiple(
            "deployments.ingress.deployment",
            configure_logging=mock.DEFAULT,
            ray=mock.DEFAULT,
            socket_folder=mock.DEFAULT,
            DirectServer=_NoDirectServer,
        ),
        mock.patch("deployments.ingress.asgi.FastAPI", _app_with_lazy_routes),
        mock.patch("deployments.ingress.dispatch.replicas._REOPEN_PAUSE_S", 0),
        mock.patch.multiple(
            "deployments.ingress.cluster.client",
            REPORT_INTERVAL_S=0.005,
            _FAST_SYNC_INTERVAL_S=0.005,
            _SHORTEST_SYNC_INTERVAL_S=0,
        ),
    ):
        ingress = object.__new__(_Replica)
        await ingress.__init__(config, control, None, pull)
        app = ingress.__serve_build_asgi_app__().app
        transport = httpx.ASGITransport(app, root_path=root_path)
        async with httpx.AsyncClient(transport=transport, base_url="http://ingress") as http:
            yield SimpleNamespace(
                http=http, app=app, control=control, model=model, apps=apps, replica=ingress
            )
        await Ingress.__del__(ingress)
        await asyncio.sleep(0)  # The real Control's last answer would take a round of the loop.


_compiled_path = functools.cache(compile_path)


class _LazyRoute(APIRoute):
    """Has what matching a request needs, and becomes a whole route when more is asked of it.

    Analysing every handler is most of the work of starting an app, and a test calls only a few.
    """

    def __init__(self, path, endpoint, *, methods, **options):
        self.path = path
        self.endpoint = endpoint
        self.methods = set(methods)
        self.path_regex, self.path_format, self.param_convertors = _compiled_path(path)
        self._finish = functools.partial(
            super().__init__, path, endpoint, methods=methods, **options
        )

    def __getattr__(self, name):
        self.__class__ = APIRoute
        self._finish()
        return getattr(self, name)


def _app_with_lazy_routes(**settings):
    app = FastAPI(**settings)
    app.router.route_class = _LazyRoute
    return app


class _NoDirectServer:
    """No proxy connects here, so it opens no socket. Tests call the app that it holds."""

    def __init__(self, app, **settings):
        self.app = app

    async def run(self):
        pass

    async def drain(self):
        pass


class _Replica(Ingress):
    def __del__(self):
        """Serve awaits the real method. The garbage collector would only warn about it."""
