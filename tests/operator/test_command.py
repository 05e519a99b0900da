"""The `rayloom` command, against a server."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.operator.conftest import ADMIN, FROM_ENV
from tests.support import models
from tests.support.command import error_line, output_of, run
from tests.support.server import RAYLOOM, eventually
from tests.support.wire import CHAT, unary, user


@pytest.fixture
def rayloom(server):
    return lambda *words, **options: run(
        *words, env={"RAYLOOM_URL": server.url, "RAYLOOM_KEY": ADMIN}, **options
    )


def test_the_url_and_the_key_come_from_options_too(server):
    words = "--url", f"{server.url}/v1/", "--key", ADMIN, "models", "list", "--json"
    listed = json.loads(
        output_of(run(*words, env={"http_proxy": "http://127.0.0.1:9", "no_proxy": ""}))
    )
    assert [model["name"] for model in listed["data"]] == ["smol", "scripted"]
    assert "RAYLOOM_KEY" in error_line(run("--url", server.url, "models", "list"))
    anothers_usage = run("--url", server.url, "--key", FROM_ENV, "usage", "--key-id", "another")
    assert "needs an admin key" in error_line(anothers_usage)


def test_the_audit_log_is_shown(rayloom, server):
    key_id, _ = server.new_key()
    server.http.post(f"/admin/keys/{key_id}", json={"max_concurrent": 3}).raise_for_status()
    _, changed = output_of(rayloom("audit", "--target", key_id, "--limit", 1)).splitlines()
    assert changed.split()[-6:] == [key_id, "200", "max_concurrent:", "null", "->", "3"]


def test_a_models_whole_life(rayloom, server, agent_folder):
    name = "team/[new] one?"

    def row():
        return next(
            line for line in output_of(rayloom("models", "list")).splitlines() if name in line
        ).split()[2:5]

    assert "nearest valid key is 'load'" in error_line(
        rayloom("models", "add", name, "--set", "laod=manual")
    )
    added = rayloom("models", "add", name, "--source", agent_folder, "--set", "load=manual")
    assert (output_of(added), row()[0]) == (f"Added {name}.\n", "unloaded")
    output_of(rayloom("models", "load", name, "--max-replicas", 2))
    assert (row(), server.models()[name]["max_replicas"]) == (["serving", "generate", "fused"], 2)
    answer = rayloom("chat", "-m", name, "--temperature", 0, input="\ufeffIs it SUNNY\r\n")
    assert output_of(answer) == "It is sunny in Paris.\n"
    unloaded = json.loads(output_of(rayloom("models", "unload", name, "--json")))
    assert unloaded == {"status": "unloaded", "model": name, "drained": True}
    output_of(rayloom("models", "remove", name))
    assert "There is no model" in error_line(rayloom("models", "load", name))


def test_pull(rayloom, server):
    assert "no such folder" in error_line(rayloom("models", "pull", "/no/such/model"))
    output_of(rayloom("models", "pull", "pulled", "--source", models.GPT2))
    assert server.models()["pulled"]["state"] == "sleeping"
    output_of(rayloom("models", "remove", "pulled"))


def test_a_keys_whole_life(rayloom, server):
    secret = output_of(
        rayloom("keys", "create", "[red]bot", "--model", "smol", "--tokens-per-day", 900)
    ).strip()
    (row,) = (
        line.split()
        for line in output_of(rayloom("keys", "list")).splitlines()
        if "[red]bot" in line
    )
    assert row[1:9] == ["[red]bot", "user", "smol", "-", "900", "-", "1", "created"]
    # Further columns appear once any key on the server has a value for them.
    assert set(row[9:]) <= {"-"}
    expected = unary(server, CHAT, messages=user("Hi"), max_tokens=5, temperature=0)
    reply = rayloom("--key", secret, "chat", "Hi", "--max-tokens", 5, "--temperature", 0)
    assert output_of(reply) == expected["choices"][0]["message"]["content"] + "\n"
    assert "reached the token limit" in reply.stderr
    used = output_of(rayloom("usage", "--key-id", row[0])).splitlines()[1].split()
    assert used[2:] == ["[red]bot", "smol", "1", str(expected["usage"]["prompt_tokens"]), "0", "5"]
    own = output_of(rayloom("--key", secret, "usage", "--group-by", "model")).splitlines()
    assert own[1].split() == used[3:]
    assert ["key", "stored", "bytes", str(2**30), "0", str(2**30)] in map(str.split, own)
    assert own[-1].split()[:3] == ["key", "tokens_per_day", "900"]
    as_csv = output_of(rayloom("usage", "--key-id", row[0], "--group-by", "key", "--csv"))
    assert as_csv.splitlines()[1].startswith(f"{row[0]},[red]bot,,,1,")
    output_of(rayloom("keys", "revoke", row[0]))
    assert "revoked" in error_line(rayloom("--key", secret, "chat", "Hi"))


def test_a_chat_on_a_terminal_remembers_its_turns(server):
    key_id, headers = server.new_key()
    keyboard, terminal = pty.openpty()
    command = [
        RAYLOOM,
        "--url",
        server.url,
        "--key",
        headers["Authorization"][7:],
        "chat",
        "--max-tokens",
        "2",
    ]

    def prompt_tokens(after):
        rows = eventually(
            lambda: [
                r
                for r in server.admin("GET", f"usage?key_id={key_id}")["data"]
                if r["requests"] == after
            ]
        )
        return rows[0]["prompt_tokens"]

    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            totals = []
            for turn, typed in enumerate([b"Hi\n", b"Hi\n", b"/clear\nHi\n"], 1):
                os.write(keyboard, typed)
                totals.append(prompt_tokens(turn))
            os.write(keyboard, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.send_signal(signal.SIGKILL)
            os.close(keyboard)
            os.close(terminal)
    assert totals[1] - totals[0] > totals[0] == totals[2] - totals[1]


@pytest.mark.parametrize("workload", [["batch"], ["batch", "--chat", "--constrained"], ["edit"]])
def test_bench(rayloom, workload):
    sizes = "--clients", 2, "--requests", 2, "--prompt-words", 8, "--output-tokens", 20
    result = json.loads(output_of(rayloom("bench", *sizes, "--json", "--workload", *workload)))
    assert (result["workload"], result["requests"]) == (workload[0], 2)
    assert min(result["tokens_per_s"], result["first_token_ms"]["p50"]) > 0
