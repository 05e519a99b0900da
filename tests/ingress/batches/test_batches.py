"""What a batch makes of its file, and of its key's limits."""

import codecs
import json
from dataclasses import replace

import pytest

from deployments.contracts.batches import MOST_RUNNING_BATCHES
from deployments.contracts.failures import Failure
from deployments.contracts.keys import hash_key
from deployments.contracts.usage import Usage
from deployments.control.store import tables
from deployments.ingress.batches import validation
from deployments.ingress.batches.lines import split_lines
from tests.ingress.batches.rig import ONE_LINE, WINDOW, line, prompts, times
from tests.ingress.jobs.shared_store import until
from tests.support.ingress import ADMIN, COMPLETION
from tests.support.wire import CHAT, COMPLETIONS, RESPONSES, error_of, user, without_ids

pytestmark = pytest.mark.anyio

TEXTS = {"a": "Zoë\u2028模", "b": "two\nlines"}
CLEAN = "".join(line(name, prompt=text) for name, text in TEXTS.items())
AS_SAVED = {
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "blank lines": ("\n \n" + CLEAN.replace("\n", "\n\t\n\n")).encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        (COMPLETIONS, {"prompt": "Count"}),
        (CHAT, {"messages": user("Hi"), "temperature": 0.5}),
        (RESPONSES, {"input": "Hi", "store": False}),
        ("/v1/embeddings", {"input": ["a"] * 5}),
    ],
)
async def test_a_line_gets_the_reply_and_the_bill_of_a_live_request(store, endpoint, body):
    async with store.ingress() as caller:
        live = (await caller.http.post(endpoint, json={"model": "m"} | body)).json()
        live_bill = await caller.control.billed()
        as_live = {"stream": True, "background": True, "store": None}
        batch = await caller.run(line("a", endpoint, **body | as_live), endpoint)
        result = (await caller.results(batch.output_file_id))["a"]
        assert await caller.control.billed() == live_bill == store.billed()
    no_time = {"created": 0}
    assert without_ids(result["response"]["body"] | no_time) == without_ids(live | no_time)
    assert (result["response"]["status_code"], result["error"]) == (200, None)
    assert (batch.status, batch.model, batch.error_file_id) == ("completed", "m", None)
    assert (batch.usage.total_tokens, batch.cost) == (live_bill.tokens, live_bill.cost / 10**12)
    assert batch.usage.output_tokens_details.reasoning_tokens == live_bill.completion_tokens
    sent_live, sent_in_batch = caller.model.requests
    assert sent_in_batch.tenant.is_low_priority
    assert replace(sent_in_batch, tenant=sent_live.tenant) == sent_live
    assert store.count(tables.records) == 0


async def test_a_file_as_people_save_it_runs_like_a_clean_one(store):
    async with store.ingress() as caller:
        for name, content in AS_SAVED.items():
            assert await caller.texts(await caller.run(content)) == TEXTS, name


@pytest.mark.parametrize("name", AS_SAVED)
async def test_lines_do_not_depend_on_where_a_files_pieces_end(name):
    async def lines(*pieces):
        async def content():
            for piece in pieces:
                yield piece

        return [each async for each in split_lines(content(), most_bytes=1000)]

    raw = AS_SAVED[name]
    whole = await lines(raw)
    for cut in range(2, len(raw)):
        assert await lines(raw[:cut], raw[cut:]) == whole


async def test_each_bad_line_is_reported_by_its_number_and_nothing_runs(store):
    good = line("a", prompt="Hi").encode().rstrip()
    bad = {
        3: (b'{"custom_id": "b",}', "invalid_json_line"),
        4: (good, "duplicate_custom_id"),
        5: (b"[]", "invalid_json_line"),
        6: (b'{"custom_id": "caf\xe9"}', "invalid_json_line"),
        7: (b'{"body": {}}', "missing_required_parameter"),
        8: (b'{"custom_id": "c"}', "missing_required_parameter"),
        9: (b'{"custom_id": "d", "method": "GET", "body": {}}', "invalid_method"),
        10: (line("e", CHAT).encode().rstrip(), "mismatched_endpoint"),
        11: (line("f", model="none").encode().rstrip(), "model_not_found"),
        12: (line("g", prompt="x" * 3 * 2**20).encode().rstrip(), "request_too_large"),
        13: (b'{"custom_id": ["h"], "body": {}}', "invalid_value"),
    }
    async with store.ingress(max_body_mb=0.01) as caller:
        batch = await caller.run(b"\r\n".join([good, b"", *(text for text, _ in bad.values())]))
        empty = await caller.run("\n\n")
    errors = {error.line: error for error in batch.errors.data}
    assert {number: error.code for number, error in errors.items()} == {
        number: code for number, (_, code) in bad.items()
    }
    assert errors[3].message.startswith("Line 3: The line is not valid JSON: trailing comma at col")
    assert errors[4].message == "Line 4: custom_id 'a' is used on line 1 too."
    assert (batch.status, batch.output_file_id, caller.model.requests) == ("failed", None, [])
    assert [error.code for error in empty.errors.data] == ["empty_file"]


async def test_a_file_with_too_many_requests_fails(store, monkeypatch):
    assert validation.MOST_REQUESTS >= 50_000
    monkeypatch.setattr(validation, "MOST_REQUESTS", 3)
    async with store.ingress() as caller:
        assert (await caller.run(prompts(3))).status == "completed"
        (error,) = (await caller.run(prompts(9))).errors.data
    assert (error.code, error.line) == ("too_many_requests", 4)


async def test_a_refused_line_is_in_the_error_file_and_one_that_met_an_outage_runs_again(store):
    content = line("ok", prompt="0") + "\n" + line("hot", prompt="1", temperature=9)
    content += line("broken", prompt="2")
    async with store.ingress() as caller:
        caller.model.failures["0"] = [Failure(503, "Not loaded.", "model_not_loaded")]
        caller.model.failures["2"] = [Failure(500, "The engine failed.", "generation_failed")]
        batch = await caller.run(content)
        assert await caller.texts(batch) == {"ok": "0"}
        errors = await caller.results(batch.error_file_id)
        results_as_input = {"input_file_id": batch.error_file_id, "endpoint": COMPLETIONS}
        error_of(await caller.http.post("/v1/batches", json=results_as_input), 400)
    assert (batch.status, batch.request_counts.failed, store.billed()) == ("completed", 2, ONE_LINE)
    assert [errors[name]["response"]["status_code"] for name in ("hot", "broken")] == [400, 500]
    assert errors["hot"]["line"] == 3
    assert errors["hot"]["response"]["body"]["error"]["param"] == "temperature"


async def test_cancelling_keeps_what_is_done_and_frees_the_input_file(store):
    async with store.ingress() as caller:
        caller.model.held = {str(number) for number in range(3, 99)}
        batch = await caller.until_done(await caller.start(prompts(99)), 3)
        await until(lambda: len(caller.model.requests) == 3 + WINDOW)
        input_file = f"/v1/files/{batch.input_file_id}"
        assert error_of(await caller.http.delete(input_file), 409)["code"] == "file_in_use"
        cancel = f"/v1/batches/{batch.id}/cancel"
        assert (await caller.http.post(cancel)).json()["status"] == "cancelling"
        batch = await caller.ended(batch.id)
        assert (batch.status, batch.error_file_id) == ("cancelled", None)
        assert (await caller.texts(batch)).keys() == {"0", "1", "2"}
        assert (await caller.http.post(cancel)).json()["cancelled_at"] == batch.cancelled_at
        (await caller.http.delete(input_file)).raise_for_status()
        completed = await caller.run(prompts(1))
        error_of(await caller.http.post(f"/v1/batches/{completed.id}/cancel"), 409)
    assert (len(caller.model.requests), store.billed()) == (4 + WINDOW, times(4))


async def test_at_the_end_of_its_window_a_batch_lists_the_lines_that_did_not_run(store):
    async with store.ingress() as caller:
        caller.model.held = {"1", "3", "4", "5"}
        batch = await caller.until_done(await caller.start(prompts(9)), 2)
    assert batch.expires_at == batch.created_at + 86400
    order = store.queries.get_batch("key_user", batch.id).order
    store.set(tables.batches, request=json.dumps(vars(order) | {"expires_at": 1}))
    # A file that expires is kept for as long as a batch reads it.
    with store.engine.begin() as connection:
        is_input = tables.files.c.id == batch.input_file_id
        connection.execute(tables.files.update().where(is_input).values(expires=1))
    store.queries.sweep(end_leases=False)
    async with store.ingress() as caller:
        batch = await caller.ended(batch.id)
        assert (await caller.texts(batch)).keys() == {"0", "2"}
        errors = await caller.results(batch.error_file_id)
    assert (batch.status, errors.keys(), store.billed()) == ("expired", set("1345678"), times(2))
    assert {each["error"]["code"] for each in errors.values()} == {"batch_expired"}


async def test_a_batch_takes_nothing_of_its_keys_live_requests_and_is_not_halted(store):
    async with store.ingress(max_concurrent_requests=1) as caller:
        caller.control.limit_user(max_concurrent=1, requests_per_minute=1)
        await caller.control.wait_for_syncs(2)
        caller.model.held = {"8", "9"}
        batch = await caller.until_done(await caller.start(prompts(10)), 8)
        (await caller.http.post(COMPLETIONS, json=COMPLETION)).raise_for_status()
        assert await caller.replica.halt_here("key_user", None) == 0
        caller.model.released.set()
        assert len(await caller.texts(await caller.ended(batch.id))) == 10


async def test_a_batch_waits_at_its_keys_daily_limit_and_says_so(store):
    async with store.ingress() as caller:
        caller.control.limit_user(tokens_per_day=5 * ONE_LINE.tokens)
        await caller.control.wait_for_syncs(2)
        batch = await caller.until(await caller.start(prompts(20)), lambda batch: batch.waiting_for)
        assert "tokens_per_day" in batch.waiting_for
        assert 5 <= len(caller.model.requests) < 5 + WINDOW
        caller.control.limit_user()
        batch = await caller.ended(batch.id)
    assert (batch.status, batch.waiting_for, store.billed()) == ("completed", None, times(20))


async def test_a_batch_that_has_spent_its_keys_budget_fails_with_what_is_done(store):
    async with store.ingress() as caller:
        caller.control.limit_user(budget={"amount": "0.065", "period": "month"})
        await caller.control.wait_for_syncs(2)
        batch = await caller.run(prompts(50))
        done = len(await caller.texts(batch))
    assert (batch.status, batch.errors.data[0].code) == ("failed", "insufficient_quota")
    assert 5 <= done < 5 + WINDOW
    assert store.billed() == times(done)


async def test_a_batch_whose_results_fill_the_quota_fails_with_what_is_done(store):
    content = "".join(line(str(n), "/v1/embeddings", input="a") for n in range(500))
    async with store.ingress(key_defaults={"storage_mb": 0.2}) as caller:
        batch = await caller.run(content, "/v1/embeddings")
        done = len(await caller.results(batch.output_file_id))
    assert (batch.status, batch.errors.data[0].code) == ("failed", "storage_quota_exceeded")
    assert done > 0
    assert store.billed() == times(done, Usage(1, 2, cost=2 * 10**9))


async def test_a_batch_waits_for_a_disabled_key_and_fails_with_a_revoked_one(store):
    async def listed():
        return (await caller.http.get("/admin/batches", headers=ADMIN)).json()["data"][0]

    async with store.ingress() as caller:
        caller.model.held = {str(number) for number in range(2, 20)}
        await caller.until_done(await caller.start(prompts(20), metadata={"secret": "1"}), 2)
        await until(lambda: len(caller.model.requests) == 2 + WINDOW)
        keys = caller.control.keys
        keys[hash_key("user")] = replace(keys[hash_key("user")], disabled=True)
        await caller.control.wait_for_syncs(2)
        caller.model.released.set()
        while (await listed())["waiting_for"] != "The API key is disabled.":
            await caller.control.wait_for_syncs(1)
        del keys[hash_key("user")]
        while (batch := await listed())["status"] != "failed":
            await caller.control.wait_for_syncs(1)
    assert (batch["key_id"], batch["errors"]["data"][0]["code"]) == ("key_user", "invalid_api_key")
    assert "metadata" not in batch
    assert len(caller.model.requests) == 2 + WINDOW


async def test_a_keys_further_batches_wait_their_turn_and_an_admin_can_cancel_any(store):
    async def listed(path):
        page = (await caller.http.get(path, headers=ADMIN if "admin" in path else {})).json()
        return [batch["id"] for batch in page["data"]]

    async with store.ingress() as caller:
        caller.control.status = replace(caller.control.status, low_priority_capacity=1000)
        await caller.control.wait_for_syncs(2)
        caller.model.held = {"0"}
        ids = [await caller.start(prompts(1)) for _ in range(MOST_RUNNING_BATCHES + 2)]
        await until(lambda: len(caller.model.requests) == MOST_RUNNING_BATCHES)
        assert store.queries.sweep(end_leases=False) is False
        await caller.http.post(f"/admin/batches/{ids[-1]}/cancel", headers=ADMIN)
        assert (await caller.ended(ids[-1])).status == "cancelled"
        assert await listed(f"/v1/batches?limit=2&after={ids[3]}") == [ids[2], ids[1]]
        assert await listed("/admin/batches?active=true&limit=1") == [ids[-2]]
        assert await listed("/admin/batches?key_id=key_admin") == []
        caller.model.released.set()
        assert (await caller.ended(ids[-2])).status == "completed"
