"""Files and batches on both databases. tests/ingress/batches has their behaviour in full."""

import time
from dataclasses import replace

from deployments.contracts.batches import BatchOrder, BatchWrite, Progress
from deployments.contracts.files import StoredFile
from deployments.contracts.keys import Key
from deployments.contracts.records import Page
from deployments.contracts.storage import Quota
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store.batch_queries import BatchQueries
from tests.control.store import AWKWARD
from tests.support.databases import contents

QUOTA = Quota("key_user", 1)
EVERY_BYTE = bytes(range(256))
SCOPE = UsageScope("2026-01-01", "key_user", "m")


def add_running_batch(queries):
    """Returns the batch's first write, which has been stored."""
    now = int(time.time())
    queries.write_upload("file-1", 0, EVERY_BYTE, QUOTA)
    queries.finish_upload(StoredFile("file-1", "key_user", "batch", "in", 256, now, now + 3600))
    metadata = {"note": AWKWARD + "\0"}
    order = BatchOrder("batch_1", "key_user", "file-1", 256, "/", now, now + 3600, 3600, metadata)
    assert queries.add_batch(order, QUOTA)
    assert queries.adopt_batch("first").order == order
    progress = Progress("in_progress", completed=1, unanswered={2}, output_bytes=4)
    write = BatchWrite(order, "first", 1, progress, b"one\n", b"", {SCOPE: Usage(1, 2)}, QUOTA)
    assert queries.write_batch(write) == (False, None)
    return write


def test_a_write_is_stored_once_and_only_under_the_latest_lease(open_store):
    queries = BatchQueries(open_store().engine)
    first = add_running_batch(queries)
    assert queries.write_batch(first)
    assert queries.write_batch(first._replace(number=3)) is None
    assert queries.adopt_batch("second") is None
    queries.release_batch("batch_1", "first")
    assert queries.sweep(end_leases=True)
    assert queries.adopt_batch("second").progress == first.progress

    ended = replace(first.progress, ended_at=int(time.time()), output_bytes=8)
    last = first._replace(number=2, progress=ended, output=b"two\n")
    assert queries.write_batch(last) is None
    assert queries.cancel_batch(None, "batch_1").cancelling_at
    for _ in range(2):
        assert queries.write_batch(last._replace(holder="second")).is_cancelled

    output_id = first.order.output_file_id
    assert queries.read_file(output_id, 0) == b"one\ntwo\n"
    assert queries.read_file("file-1", 0) == EVERY_BYTE
    assert list(queries.billed.values()) == [Usage(2, 4)]
    (listed,), _ = queries.list_files("key_user", Page(5, after="file-1"), None)
    assert (listed.id, listed.size) == (output_id, 8)
    assert queries.list_batches(None, Page(5), only_active=True) == ([], False)
    assert queries.delete_file("key_user", "file-1")
    assert not queries.sweep(end_leases=True)
    assert queries.read_file("file-1", 0) == b""


def test_a_revoked_keys_files_and_batches_are_deleted_once_the_batch_has_ended(
    open_store, database
):
    store = open_store()
    store.add_key("hash", Key("key_user", "user", False, created=1))
    queries = BatchQueries(store.engine)
    first = add_running_batch(queries)
    store.revoke_key("key_user")
    queries.sweep(end_leases=False)
    assert len(contents(database)["files"]) >= 2

    ended = replace(first.progress, ended_at=int(time.time()))
    assert queries.write_batch(first._replace(number=2, progress=ended, output=b""))
    queries.sweep(end_leases=False)
    left = contents(database)
    assert left["files"] == left["file_chunks"] == left["batches"] == left["storage_objects"] == []
