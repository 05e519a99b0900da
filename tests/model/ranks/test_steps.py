import threading
from types import SimpleNamespace

import torch

from deployments.model.ranks.steps import CpuStepWatch, GpuStepWatch
from tests.support.server import eventually


def test_on_a_cpu_the_mark_moves_while_a_step_computes_and_rests_while_it_waits():
    watch = CpuStepWatch()
    assert watch.mark() is None
    has_computed = threading.Event()
    collective = threading.Event()

    def step():
        while not has_computed.is_set():
            pass
        collective.wait()

    thread = threading.Thread(target=watch.run, args=(step,), daemon=True)
    thread.start()
    marks = [eventually(watch.mark)]
    eventually(lambda: watch.mark() != marks[0])
    has_computed.set()
    eventually(lambda: marks.append(watch.mark()) or marks[-3:] == marks[-1:] * 3)
    assert marks[-1] is not None
    collective.set()
    thread.join()
    assert watch.mark() is None


def test_on_a_gpu_the_mark_moves_with_each_step_that_ends_however_many_are_queued(monkeypatch):
    """The device's events are made up."""
    launched = []
    finished = []

    def record_event():
        number = len(launched)
        launched.append(SimpleNamespace(query=lambda: number in finished))
        return launched[-1]

    stream = SimpleNamespace(record_event=record_event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    watch = GpuStepWatch()
    for _ in range(3):
        watch.run(lambda: torch.zeros(1))
    for number, event in enumerate(launched):
        assert watch.mark() is event
        assert watch.mark() is event
        finished.append(number)
    assert watch.mark() is None
