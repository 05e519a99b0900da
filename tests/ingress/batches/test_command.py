"""`rayloom batch`, against an ingress on loopback."""

import asyncio
import json

import pytest

from deployments.cli import batch as command
from deployments.cli.client import Client
from deployments.cli.output import CommandError
from deployments.control.store import tables
from tests.ingress.batches.rig import line, listening, prompts, times
from tests.ingress.jobs.shared_store import STORE_AWAY

pytestmark = pytest.mark.anyio


@pytest.fixture
async def caller(store, monkeypatch):
    monkeypatch.setattr(command, "_POLL_S", 0.01)
    async with store.ingress() as caller, listening(caller.app) as port:
        caller.obj = Client(f"127.0.0.1:{port}", "user")
        yield caller
        caller.obj._http.close()


@pytest.fixture
def run(caller, tmp_path):
    async def run(content, **options):
        (tmp_path / "in.jsonl").write_text(content, encoding="utf-8-sig")
        paths = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
        await asyncio.to_thread(command.batch, caller, *paths, **options)

    return run


def saved_ids(tmp_path):
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    return [json.loads(each)["custom_id"] for each in lines]


async def interrupt(run, monkeypatch, content, step):
    def stop(*arguments):
        raise CommandError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(command, step, stop)
        with pytest.raises(CommandError, match="interrupted"):
            await run(content)


@pytest.mark.parametrize("step", ["_endpoint_of", "_follow", "_save_results"])
async def test_a_run_that_is_interrupted_anywhere_goes_on_with_one_batch(
    store, caller, run, tmp_path, monkeypatch, capsys, step
):
    await interrupt(run, monkeypatch, prompts(5), step)
    with pytest.raises(CommandError, match="other requests"):
        await run(prompts(6))
    await run(prompts(5))
    assert (sorted(saved_ids(tmp_path)), store.billed()) == (list("01234"), times(5))
    assert "5 of 5 requests succeeded" in capsys.readouterr().out
    assert [path.name for path in tmp_path.glob("out*")] == ["out.jsonl"]
    assert (await caller.http.get("/v1/files")).json()["data"] == []


async def test_it_shows_progress_and_waits_for_a_server_that_is_away(caller, run, tmp_path, capsys):
    answer = caller.control.answer
    outages = [STORE_AWAY]

    async def away_once(call):
        return outages.pop() if outages and call.method_name == "get_batch" else await answer(call)

    caller.control.answer = away_once
    with pytest.raises(CommandError, match="1 failed"):
        await run("\n" + line("hot", temperature=9) + prompts(1))
    assert saved_ids(tmp_path) == ["0", "hot"]
    shown = capsys.readouterr().err
    assert "Waiting: The database is unavailable." in shown
    assert "2 of 2 requests" in shown


async def test_a_bad_line_is_named_and_the_mended_file_runs(run, tmp_path, capsys):
    with pytest.raises(CommandError, match="failed"):
        await run(prompts(2) + prompts(1))
    assert "Line 3: custom_id '0' is used on line 1 too." in capsys.readouterr().err
    assert list(tmp_path.glob("out*")) == []
    await run(prompts(2))


async def test_cancelling_saves_what_is_done(store, caller, run, tmp_path, monkeypatch):
    caller.model.held = {"1"}
    await interrupt(run, monkeypatch, prompts(2), "_follow")
    (batch,) = (await caller.http.get("/v1/batches")).json()["data"]
    await caller.until_done(batch["id"], 1)
    with pytest.raises(CommandError, match="cancelled"):
        await run(prompts(2), cancel=True)
    assert (saved_ids(tmp_path), store.count(tables.batches)) == (["0"], 1)
