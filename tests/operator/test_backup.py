"""A backup of a server under load, restored into the other kind of database."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.command import output_of, run
from tests.support.databases import contents
from tests.support.server import eventually
from tests.support.wire import RESPONSES

# The writer counts its rounds in a key's limit, which is far too high to refuse anything.
FIRST_LIMIT = 10**9


@contextlib.contextmanager
def writing(server, key_id, headers):
    """Yields the ids of stored responses, as a list that grows. A failed request fails the test.

    Each round changes the key and then runs a background response. So at any one moment, the key's
    limit tells how many responses there are.
    """
    finished = []
    stop = threading.Event()

    def write():
        body = {"model": "scripted", "input": "Hi", "max_output_tokens": 4, "background": True}
        for count in itertools.count(1):
            server.admin("POST", f"keys/{key_id}", tokens_per_day=FIRST_LIMIT + count)
            reply = server.http.post(RESPONSES, json=body, headers=headers).raise_for_status()
            path = f"{RESPONSES}/{reply.json()['id']}"
            server.http.get(path, params={"stream": True}, headers=headers).raise_for_status()
            finished.append(reply.json()["id"])
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            eventually(lambda: len(finished) >= 2 or writer.done())
            yield finished
        finally:
            stop.set()
        writer.result()


def test_a_backup_under_load_is_one_moment_of_the_database(server, folder, postgres, tmp_path):
    source = f"sqlite:///{folder}/db"
    target = postgres.new_database()
    key_id, headers = server.new_key()
    with writing(server, key_id, headers) as finished:
        eventually(lambda: server.usage(key_id=key_id))
        finished_before = len(finished)
        before = contents(source)
        output_of(run("backup", tmp_path / "saved.gz", env={"RAYLOOM_DATABASE_URL": source}))
    after = contents(source)
    server.admin("DELETE", f"keys/{key_id}")
    output_of(run("restore", tmp_path / "saved.gz", env={"RAYLOOM_DATABASE_URL": target}))
    restored = contents(target)

    assert restored.keys() == after.keys()
    for table, rows in before.items():
        unchanged = [row for row in rows if row in after[table]]
        assert [row for row in unchanged if row not in restored[table]] == []

    (key,) = (row for row in restored["keys"] if row["id"] == key_id)
    rounds_begun = json.loads(key["limits"])["tokens_per_day"] - FIRST_LIMIT
    responses = [row for row in restored["records"] if row["id"] in finished]
    assert {row["id"] for row in responses} == set(finished[: len(responses)])
    assert finished_before <= len(responses)
    assert rounds_begun - len(responses) in (0, 1)
    for response in responses:
        events = [row for row in restored["record_events"] if row["record_id"] == response["id"]]
        assert len(events) == response["event_count"]
        assert all(event in after["record_events"] for event in events)
        assert response["state"] == "running" or response in after["records"]

    def requests(database):
        return sum(row["requests"] for row in database["usage"] if row["key_id"] == key_id)

    assert 0 < requests(before) <= requests(restored) <= min(rounds_begun, requests(after))
