"""What a backup holds, and what a restore makes of it."""

import io
import random
import shutil
import tracemalloc
import uuid

import pytest

from deployments.contracts.keys import Key
from deployments.control.store import database
from deployments.control.store.backups.errors import BackupError
from deployments.control.store.backups.restoring import restore as restore_file
from deployments.control.store.backups.saving import back_up as back_up_to_file
from tests.control.store.backups import BOTH_WAYS, KINDS, back_up, engine_at, restore, store_at
from tests.releases.recordings import RELEASES, restore_postgresql, restore_sqlite
from tests.support.databases import connected, contents, execute
from tests.support.postgres import running_pgbouncer

LATER_MIGRATION = """
from alembic import op
from sqlalchemy import JSON, Column, Integer, LargeBinary

revision = "later"
down_revision = "{head}"

def upgrade():
    columns = Column("order", JSON), Column("raw", LargeBinary)
    op.create_table("audit", Column("id", Integer, primary_key=True), *columns)
"""


@pytest.fixture
def later_release(tmp_path, monkeypatch):
    """Gives Rayloom one more migration, which adds a table that no code knows."""
    config = database._alembic_config()
    scripts = shutil.copytree(config.get_main_option("script_location"), tmp_path / "migrations")
    script = LATER_MIGRATION.format(head=database.known_versions()[-1])
    (scripts / "versions/later.py").write_text(script)
    config.set_main_option("script_location", str(scripts))
    monkeypatch.setattr(database, "_alembic_config", lambda: config)


@pytest.mark.parametrize(("source_kind", "target_kind"), BOTH_WAYS)
def test_every_row_arrives_unchanged_even_if_this_release_cannot_read_it(
    filled, empty, source_kind, target_kind
):
    source = filled(source_kind)
    execute(
        source,
        """INSERT INTO added_models VALUES ('new', '{ "a":2.50, "a" : 1e400,"é":"\\u0000"}', 1)""",
        "UPDATE keys SET limits = 'null' WHERE id = 'key_admin'",
        "UPDATE records SET state = 'paused', edits = '{'",
    )
    target = empty(target_kind)
    restored = restore(target, back_up(source))
    expected = contents(source)
    assert contents(target) == expected
    del expected["rayloom_schema"]
    assert restored.rows == {table: len(rows) for table, rows in expected.items()}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE keys SET limits = '{' WHERE id = 'key_user'", "'key_user' of keys: .* json"),
        ("UPDATE usage SET requests = 1.5", "'ingress' of usage: .* bigint"),
        ("UPDATE model_overrides SET loaded = 2", "'added' of model_overrides: .* boolean"),
        ("UPDATE records SET label = 'a' || char(0) || 'b'", "'job' of records: .*NUL"),
        ("UPDATE adapters SET model = x'ff00'", "'legal' of adapters: its model holds bytes"),
    ],
)
def test_a_value_that_only_sqlite_can_hold_is_kept_there_and_named_by_postgresql(
    filled, empty, damage, words
):
    source = filled()
    execute(source, damage)
    backup = back_up(source)
    same_kind = empty()
    restore(same_kind, backup)
    assert contents(same_kind) == contents(source)

    other_kind = empty("postgresql")
    with pytest.raises(BackupError, match=f"cannot hold the row .*{words}"):
        restore(other_kind, backup)
    assert contents(other_kind) == {}


def test_text_that_is_not_utf8_keeps_its_bytes(filled, empty):
    source = filled()
    execute(source, "UPDATE adapters SET model = CAST(x'41ff' AS TEXT)")
    target = empty()
    restore(target, back_up(source))
    assert contents(target)["adapters"][0]["model"] == b"A\xff"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("source_kind", "target_kind"), BOTH_WAYS)
def test_a_releases_backup_keeps_its_schema_unless_the_database_has_a_later_one(
    release, source_kind, target_kind, tmp_path, postgres, empty, filled
):
    if source_kind == "sqlite":
        source = restore_sqlite(release, tmp_path / "released.db")
    else:
        source = restore_postgresql(release, postgres)
    recorded = contents(source)
    backup = back_up(source)
    assert contents(source) == recorded

    for_rollback = empty(target_kind)
    restore(for_rollback, backup)
    assert contents(for_rollback) == recorded

    in_use = filled(target_kind)
    restore(in_use, backup, replace=True)
    with store_at(source):
        assert contents(in_use) == contents(source)


def test_a_backup_of_the_first_schema_and_a_database_of_it_are_taken(empty, filled):
    old = empty()
    with store_at(old, "1"):
        execute(old, "INSERT INTO model_overrides VALUES ('m', 'digest', 1, 1, 2)")
    new = filled()
    new_rows = contents(new)
    old_backup = back_up(old)
    restore(old, old_backup, replace=True)
    restore(old, back_up(new), replace=True)
    assert contents(old) == new_rows
    restore(new, old_backup, replace=True)
    assert [row["options"] for row in contents(new)["model_overrides"]] == ["{}"]


@pytest.mark.usefixtures("later_release")
@pytest.mark.parametrize(("source_kind", "target_kind"), BOTH_WAYS)
def test_a_table_that_a_migration_adds_needs_no_code(filled, empty, source_kind, target_kind):
    source = filled(source_kind)
    add_row = """INSERT INTO audit ("order", raw) VALUES ('[1]', NULL)"""
    raw = "x'00ff'" if source_kind == "sqlite" else r"'\x00ff'"
    execute(source, add_row, add_row.replace("NULL", raw))
    target = empty(target_kind)
    restore(target, back_up(source))
    assert contents(target) == contents(source)
    execute(target, add_row)
    assert [row["id"] for row in contents(target)["audit"]] == [1, 2, 3]


def test_a_newer_releases_database_is_backed_up_whole_for_that_release(filled, empty, request):
    source = filled()
    execute(
        source,
        "UPDATE rayloom_schema SET version_num = 'later'",
        'CREATE TABLE audit (id INTEGER PRIMARY KEY, "order" JSON, raw BLOB)',
        "INSERT INTO audit VALUES (1, '[]', NULL)",
        "CREATE TABLE theirs (name TEXT)",
    )
    backup = back_up(source)
    request.getfixturevalue("later_release")
    target = empty()
    assert restore(target, backup).left_out == ["theirs"]
    assert contents(target) | {"theirs": []} == contents(source)


def test_another_programs_table_is_neither_saved_nor_emptied(filled):
    url = filled()
    execute(url, "CREATE TABLE theirs (name TEXT)", "INSERT INTO theirs VALUES ('before')")
    backup = back_up(url)
    execute(url, "UPDATE theirs SET name = 'after'")
    assert restore(url, backup, replace=True).left_out == []
    assert contents(url)["theirs"] == [{"name": "after"}]


def test_both_work_through_pgbouncer(filled):
    url = filled("postgresql")
    expected = contents(url)
    with running_pgbouncer(url) as pooled:
        backup = back_up(pooled)
        execute(url, "DELETE FROM keys")
        restore(pooled, backup, replace=True)
    assert contents(url) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_writes_during_a_backup_which_holds_none_of_it(filled, empty, kind):
    source = filled(kind)
    before = contents(source)
    with store_at(source) as server:

        class WritesMeanwhile(io.BytesIO):
            def write(self, data):
                # The backup waits here, so a write that waited for it would time out.
                name = uuid.uuid4().hex
                server.add_key(name, Key(name, name, admin=False, created=3))
                server.remove_model("added")
                return super().write(data)

        backup = back_up(source, WritesMeanwhile())
    assert contents(source)["added_models"] == []
    target = empty()
    restore(target, backup)
    assert contents(target) == before


def test_neither_holds_the_whole_database_in_memory(filled, empty, tmp_path, monkeypatch):
    monkeypatch.setattr("deployments.control.store.backups.inserting._CHARACTERS_PER_BATCH", 2**18)
    source = filled()
    size = 16 * 2**20  # Running the migrations takes some megabytes, whatever the data.
    with connected(source) as connection:
        rows = [("r", number, "a" * (size // 1000)) for number in range(1000)]
        connection.execute("BEGIN")
        connection.executemany("INSERT INTO record_events VALUES (?, ?, ?)", rows)
        connection.commit()
    with (
        engine_at(source) as engine,
        engine_at(empty()) as target,
        (tmp_path / "backup").open("w+b") as file,
    ):
        tracemalloc.start()
        try:
            back_up_to_file(engine, file)
            restored = restore_file(target, file)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert restored.rows["record_events"] == 1002
    assert peak < size / 2


def test_postgresql_sends_its_rows_a_few_at_a_time(filled):
    """Python cannot trace the memory in which the driver would hold a whole table."""
    source = filled("postgresql")
    noise = random.Random(0).randbytes(2**17).hex()
    execute(source, f"INSERT INTO record_events VALUES ('r', 0, '{noise}')")
    statements = set()
    with connected(source) as watcher:

        class Watches(io.BytesIO):
            def write(self, data):
                running = "SELECT query FROM pg_stat_activity WHERE datname = current_database()"
                statements.update(query.split()[0] for (query,) in watcher.execute(running))
                return super().write(data)

        back_up(source, Watches())
    assert "FETCH" in statements
