"""A pull over two nodes, each with its own cache. Ray's tasks run in this process."""

from types import SimpleNamespace

import pytest
import ray
from huggingface_hub import constants

from deployments.config import ModelConfig
from deployments.model.checkpoint.pull import pull

pytestmark = pytest.mark.anyio

CONFIG = ModelConfig(name="org/model")
NODES = ["a" * 56, "b" * 56]


def publish(hub, weights):
    return hub.publish("org/model", {"config.json": b"{}", "model.safetensors": weights})


@pytest.fixture
def commits_by_node(hub, tmp_path, monkeypatch):
    """A function that lists what each node has downloaded. The branch moves after every task."""

    async def reference_to(value):
        return value

    def remote(function):
        def options(num_cpus, scheduling_strategy):
            async def run(*arguments):
                node = scheduling_strategy.node_id
                monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / node))
                for value in function(*arguments):
                    yield reference_to(value)
                publish(hub, node.encode())

            return SimpleNamespace(remote=run)

        return SimpleNamespace(options=options)

    nodes = [{"NodeID": node, "Alive": True, "Resources": {"CPU": 1}} for node in NODES]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    monkeypatch.setattr(ray, "remote", remote)
    weights = "*/snapshots/*/model.safetensors"
    return lambda: [
        [path.parent.name for path in (tmp_path / node).glob(weights)] for node in NODES
    ]


async def test_every_node_gets_the_commit_that_the_first_one_resolved(hub, commits_by_node):
    commit = publish(hub, b"first")
    progress = [report async for report in pull(CONFIG, {})]
    assert commits_by_node() == [[commit], [commit]]
    assert progress[-1].bytes_done == progress[-1].bytes_total > 0


async def test_a_model_with_a_pin_gets_the_pinned_commit(hub, commits_by_node):
    pinned = publish(hub, b"pinned")
    publish(hub, b"newer")
    async for _ in pull(CONFIG, {"org/model": pinned}):
        pass
    assert commits_by_node() == [[pinned], [pinned]]
