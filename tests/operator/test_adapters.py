"""LoRA adapters on a running server, through the command and the API."""

import json

import pytest

from tests.operator.conftest import ADMIN
from tests.support import models
from tests.support.command import error_line, output_of, run
from tests.support.server import eventually
from tests.support.traffic import traffic
from tests.support.wire import COMPLETIONS, error_of, unary

NAME = "team/legal"
PROMPT = {"prompt": "The history of tea begins in " * 6, "max_tokens": 4, "temperature": 0}


@pytest.fixture
def rayloom(server):
    return lambda *words: run("--url", server.url, "--key", ADMIN, "adapters", *words)


def complete(server, model):
    """The reply's logprobs, which tell weights apart, and its cached tokens."""
    reply = unary(server, COMPLETIONS, model=model, logprobs=1, **PROMPT)
    assert reply["model"] == model
    cached_tokens = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["logprobs"]["token_logprobs"], cached_tokens


def test_an_adapters_whole_life_beside_a_stream_of_its_base(server, rayloom, tmp_path):
    from tests.support.adapters import save_adapter

    folder = save_adapter(models.SMOL, tmp_path / "legal", seed=1)
    pid = server.only_replica("smol")["pid"]
    base, _ = complete(server, "smol")
    with traffic(server, clients=1, model="smol", prompt="Count:", max_tokens=40) as streams:
        added = rayloom("add", NAME, "--model", "smol", "--source", folder)
        assert output_of(added) == f"Added and loaded {NAME}.\n"
        assert server.client.models.retrieve(NAME).parent == "smol"
        first, cached_tokens = complete(server, NAME)
        assert (first != base, cached_tokens) == (True, 0)
        again, cached_tokens = complete(server, NAME)
        assert (again, cached_tokens > 0) == (first, True)
        assert complete(server, "smol")[0] == base
    assert streams
    assert output_of(rayloom("list")).splitlines()[1].split()[:4] == [NAME, "smol", "ready", "1"]
    eventually(lambda: [row["requests"] for row in server.usage(model=NAME)] == [2])

    output_of(rayloom("remove", NAME))
    error_of(server.http.post(COMPLETIONS, json=PROMPT | {"model": NAME}), 404)
    save_adapter(models.SMOL, folder, seed=2)
    server.admin("POST", "adapters", name=NAME, model="smol", source=str(folder))
    second, cached_tokens = complete(server, NAME)
    assert (second not in (first, base), cached_tokens) == (True, 0)
    server.admin("DELETE", f"adapters/{NAME}")

    config = folder / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_dora": True}))
    assert "DoRA" in error_line(rayloom("add", NAME, "--model", "smol", "--source", folder))
    assert server.admin("GET", "adapters")["data"] == []
    assert server.only_replica("smol")["pid"] == pid
