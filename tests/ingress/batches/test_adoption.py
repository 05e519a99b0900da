"""A batch goes on in another ingress, and each line is answered and billed once."""

import itertools

import pytest

from deployments.contracts.records import MOST_LAPSES
from deployments.control.store import tables
from tests.ingress.batches.rig import prompts, times
from tests.ingress.jobs.shared_store import STORE_AWAY, until

pytestmark = pytest.mark.anyio

ALL = {str(number): str(number) for number in range(12)}


async def test_after_a_handover_only_the_lines_without_a_result_run(store):
    async with store.ingress() as first:
        first.model.held = {"1", "4", "5", "7"}
        batch = await first.until_done(await first.start(prompts(12)), 4)
    async with store.ingress() as second:
        assert await second.texts(await second.ended(batch.id)) == ALL
    run_again = {request.prompts[0].text for request in second.model.requests}
    assert (run_again, store.billed()) == (ALL.keys() - set("0236"), times(12))


async def test_an_ingress_that_has_lost_its_lease_stores_and_bills_nothing_more(store):
    async with store.ingress() as frozen, store.ingress() as second:
        second.control.has_batches_to_adopt = False
        await second.control.wait_for_syncs(2)
        frozen.model.held = second.model.held = {"3"}
        batch = await frozen.until_done(await frozen.start(prompts(12)), 11)
        delayed = []

        async def delay(call):
            delayed.append(call)
            return STORE_AWAY

        frozen.control.answer = delay
        await until(lambda: delayed)
        frozen.model.released.set()
        store.lapse_leases()
        second.control.has_batches_to_adopt = True
        await until(lambda: second.model.requests)
        frozen.control.answer = second.control.answer
        await until(lambda: not frozen.replica._services.batches._jobs)
        assert store.billed() == times(11)
        second.model.released.set()
        assert await second.texts(await second.ended(batch.id)) == ALL
    assert store.billed() == times(12)


async def test_a_call_whose_answer_is_lost_takes_effect_once(store):
    async def lose_every_other_answer(call):
        result = store.run(call)
        is_the_jobs = call.method_name in ("write_batch", "adopt_batch", "read_file")
        return STORE_AWAY if is_the_jobs and next(counts[call.method_name]) % 2 == 0 else result

    counts = {name: itertools.count() for name in ("write_batch", "adopt_batch", "read_file")}
    async with store.ingress() as caller:
        caller.control.answer = lose_every_other_answer
        assert await caller.texts(await caller.run(prompts(12))) == ALL
    assert (store.billed(), len(caller.model.requests)) == (times(12), 12)


async def test_a_batch_whose_ingresses_keep_dying_fails_with_what_is_done(store):
    async with store.ingress() as caller:
        caller.model.held = {"1"}
        batch = await caller.until_done(await caller.start(prompts(2)), 1)
    for number in range(MOST_LAPSES + 1):
        assert store.queries.adopt_batch(f"dies {number}")
        store.lapse_leases()
    async with store.ingress() as caller:
        batch = await caller.ended(batch.id)
        assert await caller.texts(batch) == {"0": "0"}
    assert (batch.status, batch.errors.data[0].code) == ("failed", "ingresses_lost")


async def test_an_ended_batch_and_its_files_are_deleted_in_time(store):
    async with store.ingress() as caller:
        expiry = {"anchor": "created_at", "seconds": 3600}
        batch = await caller.ended(await caller.start(prompts(1), output_expires_after=expiry))
        file = (await caller.http.get(f"/v1/files/{batch.output_file_id}")).json()
    assert (file["purpose"], file["expires_at"]) == ("batch_output", batch.completed_at + 3600)
    store.set(tables.files, expires=1)
    store.set(tables.batches, expires=1)
    store.queries.sweep(end_leases=True)
    for table in (tables.batches, tables.files, tables.file_chunks, tables.storage_objects):
        assert store.count(table) == 0
