"""Keys and teams in the database, on SQLite and on a real PostgreSQL."""

import contextlib
from unittest import mock

from deployments.config import KeyLimits
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key, Team
from deployments.control.store import key_reading
from tests.control.store.backups import back_up, restore
from tests.support.databases import contents, execute
from tests.support.traffic import at_once

LATER = 2.0**33
TEAM = Team("team_1", "search", KeyLimits(budget={"amount": "0.07", "period": "day"}), 2, created=1)


def add_keys(store, *names, admin=False, **fields):
    """Each key's id and hash are its name."""
    for name in names:
        store.add_key(name, Key(name, name, admin, created=1, **fields))


def test_rows_are_read_only_after_a_change_whoever_makes_it(open_store, database):
    store = open_store()
    store.add_team(TEAM)
    add_keys(store, "a", "b")
    add_keys(store, "c", team=TEAM, metadata={"a": "\0"})
    first = store.read_state()
    assert first.keys["c"] == Key("c", "c", False, created=1, team=TEAM, metadata={"a": "\0"})
    backup = back_up(database)
    assert store.read_state().keys is first.keys

    # An older release writes like this, and knows nothing of the stamp.
    execute(database, "UPDATE keys SET name = 'renamed' WHERE id = 'a'")
    with mock.patch.object(key_reading, "_key_of", wraps=key_reading._key_of) as validate:
        assert store.read_state().keys["a"].name == "renamed"
    assert validate.call_count == 1
    open_store().change_team(TEAM.id, {"weight": 3})
    assert store.read_state().keys["c"].team.weight == 3
    restore(database, backup, replace=True)
    assert store.read_state() == first
    execute(database, "DELETE FROM keys")
    assert store.read_state().keys == {}


def test_only_a_restricted_key_has_what_an_older_release_refuses(open_store, database):
    store = open_store()
    store.add_team(TEAM)
    add_keys(store, "a", team=TEAM, disabled=True, expires_at=0, metadata={"a": 1})
    (row,) = contents(database)["keys"]
    assert row["limits"] == '{"expires_at": 0, "disabled": true, "team": "team_1"}'
    store.change_key("a", {"team": None, "disabled": False, "expires_at": None})
    (row,) = contents(database)["keys"]
    assert row["limits"] == "{}"


def test_two_clusters_cannot_each_disable_one_of_the_last_two_admin_keys(open_store):
    add_keys(open_store(), "a", "b", admin=True)
    work = [(open_store(), "a"), (open_store(), "b")]

    def disable():
        store, key_id = work.pop()
        with contextlib.suppress(RequestError):
            store.change_key(key_id, {"disabled": True}, needs_stored_admin=True)

    at_once(2, disable)
    assert sum(key.disabled for key in open_store().read_state().keys.values()) == 1


def test_a_restore_revives_no_secret_and_no_key(open_store, database):
    store = open_store()
    add_keys(store, "disabled", "expired", admin=True)
    add_keys(store, "rotated", "in grace", "cut short", limits=KeyLimits(max_concurrent=1))
    store.rotate_key("cut short", "cut short 2", LATER)
    backup = back_up(database)
    store.change_key("disabled", {"disabled": True})
    store.change_key("expired", {"expires_at": 1})
    store.rotate_key("rotated", "rotated 2", 0)
    store.rotate_key("in grace", "in grace 2", LATER)
    store.rotate_key("cut short", "cut short 3", 0)
    before = store.read_state().keys
    store.change_key("rotated", {"max_concurrent": 2})
    assert restore(database, backup, replace=True).lacks_admin_key
    assert store.read_state().keys == before
    assert set(before) == {
        *("disabled", "expired"),
        *("rotated 2", "in grace", "in grace 2", "cut short 3"),
    }


def test_a_secret_stays_out_after_a_restore_that_had_removed_its_key(open_store, database):
    store = open_store()
    without_the_key = back_up(database)
    add_keys(store, "leaked")
    with_the_key = back_up(database)
    store.rotate_key("leaked", "new", 0)
    for backup in (without_the_key, with_the_key):
        restore(database, backup, replace=True)
    assert store.read_state().keys == {}
