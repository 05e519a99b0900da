"""/v1/files."""

import asyncio
import random

import pytest
from openai.types import FileObject

from deployments.contracts.files import TRANSFER_BYTES
from deployments.contracts.storage import Quota
from deployments.control.store import tables
from tests.ingress.batches.rig import listening, prompts
from tests.ingress.jobs.shared_store import STORE_AWAY, until
from tests.support.ingress import ADMIN
from tests.support.wire import error_of

pytestmark = pytest.mark.anyio

FORM = {"content-type": "multipart/form-data; boundary=x"}
FILE_PART = b'--x\r\nContent-Disposition: form-data; name="file"; filename="Zo\xc3\xab\x00"\r\n\r\n'
PURPOSE_PART = b'\r\n--x\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch'
END = b"\r\n--x--\r\n"


def stored_bytes(store):
    with store.engine.connect() as connection:
        return connection.execute(tables.storage_totals.select()).one().bytes


def assert_nothing_is_left(store):
    store.queries.sweep(end_leases=False)
    assert [store.count(each) for each in (tables.files, tables.file_chunks)] == [0, 0]
    assert store.count(tables.storage_objects) == stored_bytes(store) == 0


@pytest.mark.parametrize("size", [0, 1, TRANSFER_BYTES, 3 * TRANSFER_BYTES + 7])
async def test_a_file_larger_than_any_other_body_comes_back_whole_and_is_deleted(store, size):
    content = random.Random(size).randbytes(size)
    async with store.ingress(max_body_mb=0.01) as caller:
        uploaded = (await caller.upload(content)).json()
        file = FileObject.model_validate(uploaded, strict=True)
        assert (file.bytes, file.filename, file.purpose) == (size, "in.jsonl", "batch")
        assert file.expires_at == file.created_at + 30 * 86400
        path = f"/v1/files/{file.id}"
        assert (await caller.http.get(path)).json() == uploaded
        assert (await caller.http.get(f"{path}/content")).content == content
        assert stored_bytes(store) >= size
        assert (await caller.http.delete(path)).json()["deleted"] is True
        assert stored_bytes(store) == 0
        error_of(await caller.http.get(path), 404)
    assert_nothing_is_left(store)


async def test_an_upload_is_stored_as_it_arrives_and_outlasts_a_lost_answer(store):
    async def body():
        yield FILE_PART
        for count in range(3):
            yield bytes(TRANSFER_BYTES + 100)
            assert store.count(tables.file_chunks) > 4 * count
            assert (await caller.http.get("/v1/files")).json()["data"] == []
        yield PURPOSE_PART + END

    lost = [STORE_AWAY]

    async def lose_one_answer(call):
        result = store.run(call)
        is_later_write = call.method_name == "write_upload" and call.arguments[1] > 0
        return lost.pop() if lost and is_later_write else result

    async with store.ingress() as caller:
        caller.control.answer = lose_one_answer
        file = (await caller.http.post("/v1/files", content=body(), headers=FORM)).json()
        content = (await caller.http.get(f"/v1/files/{file['id']}/content")).content
    assert (file["filename"], lost) == ("Zoë\ufffd", [])
    assert content == bytes(3 * (TRANSFER_BYTES + 100))


async def test_an_upload_whose_client_leaves_is_deleted(store):
    head = "POST /v1/files HTTP/1.1\r\nHost: x\r\nx-api-key: user\r\nContent-Length: 9999999\r\n"
    head += f"Content-Type: {FORM['content-type']}\r\n\r\n"
    async with store.ingress() as caller, listening(caller.app) as port:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(head.encode() + FILE_PART + bytes(2 * TRANSFER_BYTES))
        await until(lambda: store.count(tables.file_chunks))
        writer.transport.abort()
        await until(lambda: stored_bytes(store) == 0)
    assert_nothing_is_left(store)


def test_an_upload_whose_ingress_dies_is_deleted_a_part_at_a_time(store, monkeypatch):
    monkeypatch.setattr("deployments.control.store.file_chunks._BYTES_DELETED_PER_SWEEP", 2**20)
    store.queries.write_upload("file-1", 0, bytes(2 * 2**20), Quota("key_user", None))
    store.queries.sweep(end_leases=False)
    assert store.count(tables.file_chunks) == 8
    store.set(tables.files, expires=1)
    store.queries.sweep(end_leases=False)
    assert (store.count(tables.file_chunks), stored_bytes(store)) == (3, 0)
    assert_nothing_is_left(store)


@pytest.mark.parametrize(
    ("ending", "status", "code"),
    [
        (b"", 400, "invalid_form"),
        (END, 400, "missing_required_parameter"),
        (PURPOSE_PART.replace(b"batch", b"fine-tune") + END, 400, "invalid_value"),
        (b"\r\n" + FILE_PART + END, 400, "invalid_value"),
        (PURPOSE_PART + bytes(10**5) + END, 400, "invalid_value"),
        (bytes(TRANSFER_BYTES) + PURPOSE_PART + END, 413, "request_too_large"),
    ],
    ids=["cut", "no purpose", "other purpose", "two files", "long field", "too large"],
)
async def test_an_upload_that_goes_wrong_late_leaves_nothing(store, ending, status, code):
    async def body():
        yield FILE_PART + bytes(TRANSFER_BYTES + 100)
        yield ending

    async with store.ingress(max_file_mb=2) as caller:
        reply = await caller.http.post("/v1/files", content=body(), headers=FORM)
    assert error_of(reply, status)["code"] == code
    assert_nothing_is_left(store)


async def test_what_is_no_upload_is_refused(store):
    async with store.ingress() as caller:
        error_of(await caller.http.post("/v1/files", json={"purpose": "batch"}), 415)
        error_of(await caller.http.post("/v1/files", content=b"junk", headers=FORM), 400)
        as_text = {"file": (None, "in.jsonl"), "purpose": (None, "batch")}
        assert "@" in error_of(await caller.http.post("/v1/files", files=as_text), 400)["message"]
        too_soon = await caller.upload("{}", **{"expires_after[seconds]": "5"})
        assert error_of(too_soon, 400)["param"] == "expires_after.seconds"


async def test_a_file_must_fit_its_keys_quota(store):
    async with store.ingress(key_defaults={"storage_mb": 1.5}) as caller:
        first = (await caller.upload(bytes(2**20))).json()
        assert error_of(await caller.upload(bytes(2**20)), 429)["code"] == "storage_quota_exceeded"
        await caller.http.delete(f"/v1/files/{first['id']}")
        (await caller.upload(bytes(2**20))).raise_for_status()


async def test_files_are_listed_in_pages_and_expire(store):
    expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": "3600"}

    async def listed(query):
        page = (await caller.http.get(f"/v1/files?{query}")).json()
        return [file["id"] for file in page["data"]], page["has_more"]

    async with store.ingress() as caller:
        files = [(await caller.upload("{}", **expiry)).json() for _ in range(3)]
        assert files[0]["expires_at"] == files[0]["created_at"] + 3600
        first, second, third = (file["id"] for file in files)
        assert await listed("limit=2") == ([third, second], True)
        assert await listed(f"after={second}&purpose=batch") == ([first], False)
        assert await listed(f"order=asc&after={first}") == ([second, third], False)
        assert await listed("purpose=batch_output") == await listed("purpose=%00") == ([], False)
        error_of(await caller.http.get("/v1/files?after=file-none"), 400)
        store.set(tables.files, expires=1)
        assert await listed("") == ([], False)
        error_of(await caller.http.get(f"/v1/files/{first}/content"), 404)
    assert_nothing_is_left(store)


async def test_another_key_finds_neither_a_file_nor_a_batch_even_if_it_is_an_admin(store):
    async with store.ingress() as caller:
        batch = await caller.run(prompts(1))
        again = {"input_file_id": batch.input_file_id, "endpoint": batch.endpoint}
        for method, path in (
            ("GET", f"files/{batch.input_file_id}"),
            ("GET", f"files/{batch.output_file_id}/content"),
            ("DELETE", f"files/{batch.output_file_id}"),
            ("GET", f"batches/{batch.id}"),
            ("POST", f"batches/{batch.id}/cancel"),
            ("POST", "batches"),
        ):
            error_of(
                await caller.http.request(method, f"/v1/{path}", json=again, headers=ADMIN), 404
            )
        for path in ("/v1/files", "/v1/batches"):
            assert (await caller.http.get(path, headers=ADMIN)).json()["data"] == []
