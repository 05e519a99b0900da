"""A restore that cannot be whole changes nothing, and says why."""

import gzip
import io
from pathlib import Path

import pytest

from deployments.control.store.backups.errors import BackupError
from deployments.control.store.backups.file import BackupReader
from tests.control.store.backups import KINDS, back_up, restore, store_at
from tests.support.databases import contents, execute


def edited(backup, old, new):
    text = gzip.decompress(backup)
    assert old in text
    return gzip.compress(text.replace(old, new, 1))


def without_last_line(backup):
    return gzip.compress(b"".join(gzip.decompress(backup).splitlines(keepends=True)[:-1]))


def with_wrong_checksum(backup):
    return backup[:-8] + bytes([backup[-8] ^ 1]) + backup[-7:]


BAD_FILES = {
    "the file is empty": lambda backup: b"",
    "not a Rayloom backup, which is compressed": gzip.decompress,
    "a SQLite database, and not a backup": lambda backup: b"SQLite format 3\0" + backup,
    "not a Rayloom backup$": lambda backup: gzip.compress(b"-- PostgreSQL database dump\n"),
    "truncated": without_last_line,
    "damaged: CRC": with_wrong_checksum,
    "damaged: it goes on": lambda backup: backup + backup,
    "damaged: its rows are not as many": lambda backup: edited(backup, b'["had_key"]\n', b""),
    "damaged: a row of facts": lambda backup: edited(backup, b'["had_key"]', b'["a", "b"]'),
    "format 2, from a newer release": lambda backup: edited(backup, b'n": 1', b'n": 2'),
    r"schema 99\d+, from a newer release": lambda backup: edited(backup, b'ma": "', b'ma": "99'),
}


def test_a_bad_file_is_refused_before_the_database_is_touched(filled, empty):
    backup = back_up(filled())
    target = empty()
    for words, spoil in BAD_FILES.items():
        with pytest.raises(BackupError, match=words):
            restore(target, spoil(backup))
    assert not Path(target.removeprefix("sqlite:///")).parent.exists()


def test_a_file_that_is_cut_at_any_byte_is_called_truncated(filled):
    backup = back_up(filled())
    for length in range(2, len(backup)):
        with pytest.raises(BackupError, match="truncated"):
            BackupReader(io.BytesIO(backup[:length])).read_through()


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_in_the_last_table_leaves_every_table_as_it_was(filled, kind):
    url = filled(kind)
    backup = back_up(url)
    execute(url, "UPDATE keys SET name = 'since'", "DELETE FROM adapters")
    before = contents(url)
    with pytest.raises(BackupError, match=r"cannot hold the row .* of usage"):
        restore(url, edited(backup, b'"m", "ingress"', b'"m", null'), replace=True)
    with pytest.raises(BackupError, match="usage has no column cost"):
        restore(url, edited(backup, b'"cached_tokens"', b'"cost"'), replace=True)
    assert contents(url) == before


@pytest.mark.parametrize("kind", KINDS)
def test_data_is_replaced_only_on_request(filled, empty, kind):
    source = filled()
    backup = back_up(source)
    target = empty(kind)
    with store_at(target) as new_server:
        new_server.mark_had_key()
    restore(target, backup)

    execute(target, "UPDATE keys SET name = 'since'", "DELETE FROM adapters")
    tables = "added_models, batches, file_chunks, files, job_journal, keys"
    with pytest.raises(BackupError, match=f"has rows in {tables}, .*--force") as caught:
        restore(target, backup)
    assert "hunter2" not in str(caught.value)
    assert contents(target)["adapters"] == []
    restore(target, backup, replace=True)
    assert contents(target) == contents(source)


def test_a_newer_releases_database_is_not_restored_into(filled):
    url = filled()
    backup = back_up(url)
    execute(url, "UPDATE rayloom_schema SET version_num = '999'")
    with pytest.raises(BackupError, match=r"rayloom\.db has schema 999, from a newer release"):
        restore(url, backup, replace=True)


@pytest.mark.parametrize(
    ("kind", "words"), [("sqlite", "does not exist"), ("postgresql", "none of Rayloom's tables")]
)
def test_a_database_that_no_server_has_used_is_not_backed_up(empty, kind, words):
    with pytest.raises(BackupError, match=f"{words}. Set RAYLOOM_DATABASE_URL"):
        back_up(empty(kind))
