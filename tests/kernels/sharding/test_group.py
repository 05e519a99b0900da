"""Real collectives over gloo, between threads."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
import torch

from deployments.engine.runners.check import PlainForward
from deployments.kernels.sharding.group import TorchRankGroup, all_agree
from deployments.kernels.sharding.part import shard_program
from tests.kernels.sharding.threads import on_cpp, on_reference
from tests.support import described

CPU = torch.device("cpu")


def on_each(call, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(call, items))


def gloo_groups(size):
    store = torch.distributed.HashStore()
    timeout = timedelta(seconds=60)
    return on_each(lambda rank: TorchRankGroup(store, rank, size, CPU, timeout), range(size))


@pytest.mark.parametrize("backend", [on_cpp, on_reference])
def test_every_rank_gets_the_logits_of_transformers(backend):
    model = described.oracle("llama")
    program = described.program_of(model)
    runners = [backend(shard_program(program, group)) for group in gloo_groups(2)]
    assert max(on_each(PlainForward(model).error_of, runners)) < 1e-3


def test_ranks_agree_only_if_all_do():
    groups = gloo_groups(3)
    assert on_each(lambda group: all_agree(group, True, CPU), groups) == [True] * 3
    assert on_each(lambda group: all_agree(group, group.rank != 1, CPU), groups) == [False] * 3


def test_the_ranks_listen_only_on_loopback():
    before = set(psutil.Process().net_connections())
    groups = gloo_groups(2)
    opened = set(psutil.Process().net_connections()) - before
    assert len(opened) >= len(groups)
    assert {each.laddr.ip for each in opened} == {"127.0.0.1"}


@pytest.mark.parametrize("backend", [on_cpp, on_reference])
def test_a_step_raises_the_error_of_its_collective_when_a_rank_is_gone(backend):
    model = described.oracle("llama")
    groups = gloo_groups(2)
    runner = backend(shard_program(described.program_of(model), groups[0]))
    del groups[1]
    with pytest.raises(RuntimeError, match="gloo"):
        PlainForward(model).error_of(runner)
