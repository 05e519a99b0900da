"""How `/admin/models` and `rayloom models list` show a replica's GPUs."""

import json
from types import SimpleNamespace

import pytest

from deployments.cli import models as commands
from deployments.config import parse_config
from deployments.contracts.reports import ReplicaReport
from deployments.control.models.listing import describe_models
from deployments.control.models.manager import ModelManager
from deployments.control.store.rows import StoredState


@pytest.mark.parametrize(
    ("settings", "replicas", "gpus", "shown"),
    [
        ({"num_gpus": 2}, ["cuda:0 cuda:1", "cuda:2 cuda:3"], 4, "cuda:0+cuda:1,cuda:2+cuda:3"),
        ({"num_gpus": 0.25}, ["cuda:0", "cuda:0"], 0.5, "cuda:0,cuda:0"),
        ({"tensor_parallel": 2}, ["cpu cpu"], 0, "cpu+cpu"),
    ],
)
def test_every_rank_is_counted(settings, replicas, gpus, shown, monkeypatch, capsys):
    config = parse_config({"models": [{"name": "m"} | settings]})
    models = ModelManager(config, "app", bind_model=None)
    models.adopt(StoredState())
    for index, devices in enumerate(replicas):
        first, *others = devices.split()
        report = ReplicaReport("app", "m", str(index), "node", 1, first, "serving", tuple(others))
        models.record(report)
    listed = json.loads(json.dumps({"data": describe_models(models)}))
    assert listed["data"][0]["gpus"] == gpus

    client = SimpleNamespace(call=lambda *_: listed)
    monkeypatch.setattr(commands.Client, "of", lambda context: client)
    commands.list_models(context=None)
    assert shown in capsys.readouterr().out.split()
