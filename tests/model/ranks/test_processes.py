"""Real processes that hold no model: how each kind of fault is noticed, and that none is left."""

import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from deployments.config import ModelConfig
from deployments.model.checkpoint.errors import LoadError
from deployments.model.ranks import lifetime
from deployments.model.ranks.processes import RankProcesses
from tests.model.ranks import light_ranks
from tests.model.ranks.light_ranks import LightRank
from tests.support.needs import ROOT
from tests.support.processes import is_gone
from tests.support.server import eventually

NEVER_S = 600


class Replica:
    """Three ranks, of which this process is rank 0."""

    def __init__(self):
        # A replica starts its ranks from a thread that ends long before they do.
        with ThreadPoolExecutor(1) as thread:
            self.ranks = thread.submit(light_ranks.start, 3).result()
        self.first, self.second = map(psutil.Process, self.ranks.steps.ask(LightRank.pid)())
        self.supervisor = self.first.parent()
        self.faults = queue.Queue()

    def serve(self, stall_timeout_s=NEVER_S):
        self.ranks.serve(stall_timeout_s, self.faults.put)

    def fault(self):
        """The cause of the replica's end, once all its processes are gone."""
        cause = self.faults.get(timeout=60)
        eventually(self.is_gone)
        assert self.faults.empty()
        return cause

    def is_gone(self):
        return all(map(is_gone, (self.first, self.second, self.supervisor)))


@pytest.fixture
def replica():
    started = Replica()
    yield started
    started.ranks.close()


@pytest.mark.parametrize("on_gpus", [False, True])
def test_every_rank_gets_the_calls_in_order(on_gpus):
    ranks = light_ranks.start(3, on_gpus)
    notes = ["short", "longer than a pipe holds " * 40_000, "last"]
    for note in notes:
        ranks.steps.tell(LightRank.note, note)
    assert ranks.steps.ask(LightRank.read_notes)() == [(1, notes), (2, notes)]
    ranks.close()


def test_closing_ends_even_a_stopped_rank_and_is_no_fault(replica):
    replica.serve()
    replica.second.suspend()
    replica.ranks.close()
    assert replica.is_gone()
    assert replica.faults.empty()


def test_an_idle_rank_that_dies(replica):
    replica.serve()
    replica.second.kill()
    assert replica.fault().startswith("rank 2 was killed")


def test_a_supervisor_that_dies(replica):
    replica.serve()
    replica.first.suspend()
    replica.supervisor.kill()
    assert replica.fault().startswith("the ranks' supervisor was killed")


def test_an_error_in_a_call_that_gets_no_answer(replica):
    replica.serve()
    replica.ranks.steps.tell(LightRank.fail_on, 1, "é" * 10_000)
    assert replica.fault().startswith("rank 1 failed: ééé")


def test_an_error_on_rank_0(replica):
    replica.serve()
    replica.ranks.fail_after("failed: bad step")
    assert replica.fault() == "rank 0 failed: bad step"


def test_a_stopped_rank(replica):
    replica.second.suspend()
    replica.serve(stall_timeout_s=5)
    assert replica.fault() == "rank 2 has not answered for 3 s"


def test_a_step_that_waits_although_every_rank_answers(replica):
    replica.ranks.step_mark = lambda: "the same"
    replica.serve(stall_timeout_s=5)
    assert replica.fault() == "a step has waited for one of the ranks for 3 s"


def test_a_load_fails_with_a_ranks_cause_while_rank_0_is_blocked(replica):
    collective = threading.Event()
    replica.ranks.steps.tell(LightRank.fail_on, 2, "the file is cut short")
    with pytest.raises(LoadError, match=r"^rank 2 failed: the file is cut short$"):
        replica.ranks.load(collective.wait)
    collective.set()
    eventually(replica.is_gone)


def test_a_load_that_fails_on_rank_0_keeps_its_own_error(replica):
    def refuse():
        raise LoadError("no such model")

    with pytest.raises(LoadError, match=r"^no such model$"):
        replica.ranks.load(refuse)


def test_a_failed_load_leaves_no_rank(replica, monkeypatch):
    monkeypatch.setattr(lifetime, "RankProcesses", lambda *_: replica.ranks)
    config = ModelConfig(name="m", tensor_parallel=3)
    with pytest.raises(LoadError), lifetime.starting_ranks(config, False, NEVER_S):
        raise LoadError("no such model")
    assert replica.is_gone()


def test_a_load_fails_if_the_ranks_cannot_start():
    ranks = RankProcesses(2, on_gpus=False, modules=["tests.model.ranks.no_such_module"])
    with pytest.raises(LoadError, match="supervisor exited with status 1"):
        ranks.load(lambda: ranks.steps.ask(LightRank.pid)())
    ranks.close()


def test_killing_rank_0_leaves_nothing_even_if_all_the_others_are_stopped():
    command = [sys.executable, "-m", light_ranks.MODULE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as rank_0:
        assert len(rank_0.stdout.readline().split()) == 2
        others = psutil.Process(rank_0.pid).children(recursive=True)
        assert len(others) == 3
        for process in others:
            process.suspend()
        rank_0.kill()
    eventually(lambda: all(map(is_gone, others)))
