"""How `/admin/models` and `rayloom models list` show a replica's GPUs."""

import json
from types import SimpleNamespace

import pytest

from deployments.cli import models as commands
from deployments.contracts.reports import ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.listing import describe_models
from tests.control.cluster import manager_of


@pytest.mark.parametrize(
    ("settings", "replicas", "gpus", "shown"),
    [
        ({"num_gpus": 2}, ["cuda:0 cuda:1", "cuda:2 cuda:3"], 4, "cuda:0+cuda:1,cuda:2+cuda:3"),
        ({"num_gpus": 0.25}, ["cuda:0", "cuda:0"], 0.5, "cuda:0,cuda:0"),
        ({"tensor_parallel": 2}, ["cpu cpu"], 0, "cpu+cpu"),
    ],
)
def test_every_rank_is_counted(settings, replicas, gpus, shown, monkeypatch, capsys):
    models = manager_of({"name": "m"} | settings)
    models.resume([], Ingresses())
    app = models.get("m").current.app
    for index, devices in enumerate(replicas):
        first, *others = devices.split()
        report = ReplicaReport(app, "m", str(index), "node", 1, first, "serving", tuple(others))
        models.record(report)
    listed = json.loads(json.dumps({"data": describe_models(models)}))
    assert listed["data"][0]["gpus"] == gpus

    client = SimpleNamespace(call=lambda *_: listed)
    monkeypatch.setattr(commands.Client, "of", lambda context: client)
    commands.list_models(context=None)
    assert shown in capsys.readouterr().out.split()
