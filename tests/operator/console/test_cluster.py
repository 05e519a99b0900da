"""The Cluster page: waiting for a load, outages and batches."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.cluster.batches import PacedBatch
from tests.operator.console.steps import (
    confirm,
    dialog,
    go_to,
    press,
    row,
    sign_in,
    submit,
)
from tests.support import models
from tests.support.server import bearer, eventually, serve


def chart(page, title):
    return page.get_by_role("article", name=title)


def health(page):
    return page.get_by_role("group", name="Health")


def has_red_band(page, title):
    """Whether the chart's canvas has a see-through red, which no line and no grid is drawn in."""
    script = """canvas => {
        // Chromium warns when one canvas is read twice, so this reads a copy.
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data } = copy.getImageData(0, 20, canvas.width, 1);
        const isFaint = (at) => data[at + 3] > 20 && data[at + 3] < 60;
        const isBand = (at) => isFaint(at) && data[at] > 2 * data[at + 2];
        return Array.from({ length: canvas.width }, (_, x) => 4 * x).filter(isBand).length > 3;
    }"""
    return chart(page, title).locator("canvas").evaluate(script)


def test_requests_that_wait_for_a_load_are_shown_and_so_is_a_slower_runner(page, server, tmp_path):
    words = models.small_tokenizer()
    models.tiny("gemma2", vocab_size=len(words)).save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)

    def ask():
        return server.client.completions.create(model="sleeper", prompt="Hi", max_tokens=2)

    with server.added("sleeper", source=str(tmp_path), load="on_demand"):
        sign_in(page, then="Cluster")
        page.get_by_role("combobox", name="Model").select_option("sleeper")
        expect(chart(page, "Replicas")).to_contain_text("Model 0Ingress 1")
        with ThreadPoolExecutor() as threads:
            asked = [threads.submit(ask) for _ in range(2)]
            expect(chart(page, "Queue")).to_contain_text("Waiting for a load 2")
            expect(health(page)).to_contain_text("sleeper is loading, with 2 requests waiting")
            assert [each.result().model for each in asked] == ["sleeper"] * 2
        expect(chart(page, "Queue")).to_contain_text("Waiting for a load 0")
        expect(health(page)).not_to_contain_text("Outage")  # Waking is none.

        # The page has seen the requests wait, so their time is far beyond that in the replica.
        def total(name):
            return server.metric(f"rayloom_{name}_seconds_sum", model="sleeper")

        eventually(lambda: total("prefill"))
        mean_ms = 1000 * total("time_to_first_token") / 2
        expect(chart(page, "First token")).to_contain_text(re.compile(r"Highest \d"))
        shown = chart(page, "First token").get_by_text("Highest").inner_text()
        assert float(re.sub(r"[^\d.]", "", shown)) == pytest.approx(mean_ms, rel=0.2)
        assert total("time_to_first_token") > total("queue") + total("prefill") + total("tokenize")

        go_to(page, "Models")
        card = page.get_by_role("article", name="sleeper")
        expect(card).to_contain_text(re.compile("on the packed runner.*not know this family"))


def test_a_batch_shows_its_progress_and_is_stopped(page, server):
    batch = PacedBatch(server, "scripted", lines=40)
    sign_in(page, then="Cluster")
    page.get_by_label("Batches of").select_option(batch.key_id)
    shown = page.locator("#batches-list tbody tr")
    expect(shown).to_have_text([re.compile(r"batchscriptedin progressWaiting: .*\d of 40 lines")])
    batch.run_towards(server, 0.5)
    expect(shown.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"[23]\d"))
    batch_id = re.search(r"batch_[0-9a-f]{32}", shown.inner_text())[0]
    confirm(page, f"Stop {batch_id}", "Stop")
    expect(row(page, batch_id)).to_contain_text("cancelled")
    page.get_by_label("Only unfinished").check()
    expect(shown).to_have_count(0)
    server.admin("DELETE", f"keys/{batch.key_id}")


def test_a_first_key_signs_in_and_an_outage_is_not_drawn_as_a_line(
    open_console, tmp_path, refusals, scripted_folder
):
    refusals.update((503, "net::ERR_"))
    with serve(tmp_path, models=[{"name": "off", "load": "manual"}]) as server:
        page = open_console(server.url)
        expect(page.get_by_text("No model can chat")).to_be_visible()
        page.get_by_role("textbox", name="Message").fill("Before any key")
        go_to(page, "Keys")
        expect(page.get_by_text("No keys yet")).to_be_visible()
        submit(page, "Create key", {"Name": "first"})
        secret = dialog(page).locator("code").inner_text()
        press(page, "Done")
        assert server.http.get("/v1/key", headers=bearer(secret)).json()["admin"]
        go_to(page, "Chat")
        page.reload()
        expect(page.get_by_role("textbox", name="Message")).to_have_value("Before any key")

        go_to(page, "Cluster")
        expect(chart(page, "Throughput")).to_contain_text("Output 0")
        expect(health(page)).to_contain_text("healthy")
        assert not has_red_band(page, "Throughput")
        entry = {"name": "only", "source": str(scripted_folder)}
        server.http.post("/admin/models", json=entry, headers=bearer(secret)).raise_for_status()
        expect(chart(page, "Replicas")).to_contain_text("Model 1")
        expect(health(page)).not_to_contain_text("Outage")
        (replica,) = server.replica_processes("model")
        replica.kill()
        expect(health(page)).to_contain_text(re.compile("only is loading.*Outage since"))
        expect(health(page)).to_contain_text(re.compile(r"healthy.*Outage from \S+ to \S+"))
        assert has_red_band(page, "Throughput")

    expect(page.get_by_role("alert")).to_contain_text("The server does not answer. Check")
    expect(health(page)).to_contain_text(re.compile("nothing is known.*Outage since"))
    expect(chart(page, "Replicas")).to_contain_text("Model \N{EN DASH}")
