"""The files, streams and messages of `rayloom backup` and `rayloom restore`."""

import errno
import gzip
import json
import os
import stat
import subprocess

import pytest

from tests.releases.recordings import restore_sqlite
from tests.support.command import error_line, output_of
from tests.support.databases import contents
from tests.support.server import RAYLOOM, free_port

VARIABLE = "RAYLOOM_DATABASE_URL"


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    url = restore_sqlite("0dc3297", tmp_path / "source.db")
    monkeypatch.setenv(VARIABLE, url)
    return url


def test_a_backup_is_private_names_its_versions_and_is_restored(
    in_process, source, tmp_path, monkeypatch
):
    assert "keys 4" in output_of(in_process("backup", "saved.gz"))
    saved = tmp_path / "saved.gz"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    header = json.loads(gzip.decompress(saved.read_bytes()).splitlines()[0])
    versions = (header["format"], header["format_version"], header["schema"])
    assert versions == ("rayloom-backup", 1, "2")

    target = f"sqlite:///{tmp_path}/new/target.db"
    monkeypatch.setenv(VARIABLE, target)
    assert "keys 4" in output_of(in_process("restore", saved))
    assert contents(target) == contents(source)
    assert "--force replaces them" in error_line(in_process("restore", saved))
    output_of(in_process("restore", saved, "--force"))


def test_an_earlier_backup_is_replaced_only_on_request_and_only_by_a_whole_one(
    in_process, tmp_path, monkeypatch
):
    saved = tmp_path / "backups/saved.gz"
    saved.parent.mkdir()
    saved.write_text("earlier")
    assert "--force replaces it" in error_line(in_process("backup", saved))

    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert "No space left" in error_line(in_process("backup", saved, "--force"))
    assert {path: path.read_text() for path in saved.parent.iterdir()} == {saved: "earlier"}
    output_of(in_process("backup", saved, "--force"))
    assert gzip.decompress(saved.read_bytes())


def test_a_pipe_moves_a_database(source, tmp_path):
    target = f"sqlite:///{tmp_path}/target.db"
    pipe = f'"$0" backup - | {VARIABLE}="$1" "$0" restore -'
    subprocess.run(["bash", "-o", "pipefail", "-c", pipe, RAYLOOM, target], check=True)
    assert contents(target) == contents(source)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["backup", "source.db", "--force"], "is the database itself"),
        (["backup", ".", "--force"], "is not a file"),
        (["backup", "no/folder.gz"], "Cannot write no/folder.gz: No such file"),
        (["restore", "missing.gz"], "missing.gz: No such file"),
        (["restore", "source.db"], "is a SQLite database, and not a backup"),
    ],
)
def test_a_wrong_file_is_named(in_process, words, cause):
    assert cause in error_line(in_process(*words))


def test_a_database_that_is_away_is_named_without_its_password(in_process, tmp_path, monkeypatch):
    output_of(in_process("backup", "saved.gz"))
    address = f"127.0.0.1:{free_port()}/db"
    monkeypatch.setenv(VARIABLE, f"postgresql://me:hunter2@{address}?password=hunter2")
    for words in (["backup", "other.gz"], ["restore", "saved.gz"]):
        line = error_line(in_process(*words))
        assert f"{address} cannot be used" in line
        assert "hunter2" not in line
    assert not list(tmp_path.glob("*other*"))
