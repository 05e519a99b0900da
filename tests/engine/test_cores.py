"""Busy replicas divide the cores between them."""

import queue
import uuid

import pytest

from deployments.engine import cores
from deployments.engine.cores import CoreShare
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.thread import EngineThread
from tests.support import models
from tests.support.engines import engine_for
from tests.support.runners import on_cpp


@pytest.fixture
def share(monkeypatch):
    monkeypatch.setattr(cores, "_LOOK_INTERVAL_S", 0)
    group = uuid.uuid4().hex
    return lambda *sizes: CoreShare(*sizes, group=group)


@pytest.mark.parametrize(
    ("busy", "shares"), [(1, [8]), (2, [4, 4]), (3, [3, 3, 2]), (10, [1] * 10)]
)
def test_the_shares_add_up_to_the_cores_and_go_back_to_the_last(share, busy, shares):
    first, *others = replicas = [share(8) for _ in range(busy)]
    for replica in replicas:
        replica.claim()
    assert [replica.claim() for replica in replicas] == shares
    for replica in others:
        replica.release()
    assert first.claim() == 8


def test_an_engine_takes_its_share_while_it_has_work(share, monkeypatch):
    runner = on_cpp(models.tiny("llama"), threads=4)
    used, use, neighbour, seen = [], runner.library.use_threads, share(4), queue.Queue()
    monkeypatch.setattr(
        runner.library, "use_threads", lambda count: (used.append(count), use(count))
    )
    thread = EngineThread(engine_for(runner, 8, 2, 64), share(4))

    def listen(output):
        if output.sequence.output_length == 1:
            seen.put(neighbour.claim())
        else:
            neighbour.release()
        if output.finish_reason:
            seen.put(None)

    thread.submit({Sequence([5] * 20, SamplingParams(4)): listen})
    assert [seen.get(timeout=60), seen.get(timeout=60), used] == [2, None, [4, 2, 4]]
    thread.stop()
    assert neighbour.claim() == 4
