import time
from types import SimpleNamespace

import pytest

from deployments.ingress.access import auth
from tests.support.ingress import running_ingress
from tests.support.migrated import migrated_sqlite
from tests.support.server import bearer
from tests.support.wire import error_of

ADMIN_SECRET = "the-admin-secret-from-the-environment"


class Server:
    """A real ingress in front of a real Control and its database, without Ray."""

    def __init__(self, ingress):
        self.ingress = ingress
        self.secret = ADMIN_SECRET
        self.seconds_ahead = 0
        """How far the ingress's clock is ahead of the real one."""

    async def send(self, method, path, **body):
        return await self.ingress.http.request(
            method, f"/admin/{path}", json=body or None, headers=bearer(self.secret)
        )

    async def admin(self, method, path, **body):
        reply = await self.send(method, path, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def refused(self, status, method, path, **body):
        return error_of(await self.send(method, path, **body), status)

    async def new_key(self, **fields):
        created = await self.admin("POST", "keys", name="test", **fields)
        return created["id"], created["key"]

    async def new_team(self, name="team", **fields):
        return (await self.admin("POST", "teams", name=name, **fields))["id"]

    async def outcome(self, secret):
        """Gives "ok" if the secret is let in, or else the status and the error's code."""
        reply = await self.ingress.http.get("/v1/models", headers=bearer(secret))
        if reply.status_code == 200:
            return "ok"
        return reply.status_code, reply.json()["error"]["code"]

    async def caller(self, secret):
        """The key as routes get it."""
        request = SimpleNamespace(headers={"x-api-key": secret})
        return await self.authenticator.authorize(request, auth.Access.KEY)


@pytest.fixture
def database(tmp_path, monkeypatch):
    """SQLite only. store/test_key_rows.py also runs on PostgreSQL."""
    url = migrated_sqlite(tmp_path / "rayloom.db")
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", url)
    return url


@pytest.fixture
async def server(cluster, database, monkeypatch):
    monkeypatch.setenv("RAYLOOM_ADMIN_KEYS", ADMIN_SECRET)
    await cluster.start_control({"name": "llama", "load": "manual"})
    authenticators = []

    def make_authenticator(*arguments):
        authenticators.append(auth.Authenticator(*arguments))
        return authenticators[-1]

    monkeypatch.setattr("deployments.ingress.deployment.Authenticator", make_authenticator)
    async with running_ingress(key_defaults={"max_concurrent": 9}) as ingress:
        ingress.control.sync.remote = cluster.control.sync
        ingress.control.answer = cluster.control.administer
        started = Server(ingress)
        (started.authenticator,) = authenticators
        clock = SimpleNamespace(time=lambda: time.time() + started.seconds_ahead)
        monkeypatch.setattr(auth, "time", clock)
        yield started
    cluster.control._background.cancel()
