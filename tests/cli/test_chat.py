"""What `rayloom chat` sends."""

import pytest
from typer.testing import CliRunner

from deployments.cli.client import Client
from deployments.cli.main import app


@pytest.mark.parametrize(("options", "sent"), [([], {}), (["--temperature=0"], {"temperature": 0})])
def test_chat_leaves_sampling_to_the_models_defaults_unless_told(monkeypatch, options, sent):
    bodies = []

    def record(client, path, body):
        bodies.append(body)
        return []

    monkeypatch.setattr(Client, "events", record)
    assert CliRunner().invoke(app, ["chat", "Hello", "--model=m", *options]).exit_code == 0
    (body,) = bodies
    given = {key: value for key, value in body.items() if value is not None}
    for key in ("model", "messages", "stream_options"):
        del given[key]
    assert given == sent
