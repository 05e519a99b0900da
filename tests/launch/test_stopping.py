"""The order of a drain, with fake ingresses. tests/cluster/test_keyless.py sends real signals."""

from types import SimpleNamespace

import pytest
from ray import serve
from ray.exceptions import ActorDiedError

from deployments.launch import stopping


class FakeServe:
    """Each call of `drain_here` gets the next of `rounds`: a list with each ingress's answer."""

    def __init__(self, monkeypatch, rounds, states, stored=True):
        self.calls = []
        self._rounds = iter(rounds)
        self._stored = stored
        deployments = {"ingress": SimpleNamespace(replica_states=states)}
        status = SimpleNamespace(applications={"app": SimpleNamespace(deployments=deployments)})
        monkeypatch.setattr(serve, "status", lambda: status)
        monkeypatch.setattr(serve, "get_deployment_handle", lambda name, app: self)
        monkeypatch.setattr(stopping, "_POLL_S", 0)

    def broadcast(self, method):
        self.calls.append(method)
        answers = next(self._rounds) if method == "drain_here" else [self._stored]

        async def results_async(timeout_s, return_exceptions):
            if answers == "silence":
                raise TimeoutError
            return answers

        return SimpleNamespace(results_async=results_async)


@pytest.mark.parametrize(
    "rounds",
    [
        [[0]],
        [[2, 1], [0, 1], [0, 0]],
        ["silence", [0, 0]],
        [[0, ActorDiedError()]],
    ],
    ids=["idle", "busy", "silent", "dead"],
)
def test_the_ingresses_are_stopped_as_soon_as_none_has_a_request(monkeypatch, rounds):
    fake = FakeServe(monkeypatch, rounds, {"RUNNING": 2})
    stopping.drain(stopping.Ingresses("app"), timeout_s=600)
    assert fake.calls == ["drain_here"] * len(rounds) + ["stop_here"]


def test_when_the_time_is_up_busy_ingresses_are_stopped(monkeypatch, capsys):
    fake = FakeServe(monkeypatch, [[1]], {"RUNNING": 1}, stored=False)
    stopping.drain(stopping.Ingresses("app"), timeout_s=0)
    assert fake.calls == ["drain_here", "stop_here"]
    assert "usage could not be written" in capsys.readouterr().err


def test_an_ingress_that_is_being_scaled_away_is_waited_for(monkeypatch):
    states = {"RUNNING": 1, "STOPPING": 1}

    def rounds():
        yield [0]
        del states["STOPPING"]
        yield [0]

    fake = FakeServe(monkeypatch, rounds(), states)
    stopping.drain(stopping.Ingresses("app"), timeout_s=600)
    assert fake.calls == ["drain_here", "drain_here", "stop_here"]


@pytest.mark.parametrize("app_name", ["app", "not yet deployed"])
def test_a_server_that_is_still_starting_is_not_waited_for(monkeypatch, app_name):
    fake = FakeServe(monkeypatch, [], {"STARTING": 1})
    stopping.drain(stopping.Ingresses(app_name), timeout_s=600)
    assert fake.calls == []
