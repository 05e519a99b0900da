"""Reads the recordings of releases, and compares them with what today's code gives."""

import contextlib
import functools
import sqlite3
from pathlib import Path

import psycopg
import yaml

RECORDED = Path(__file__).with_name("recorded")
RELEASES = sorted(folder.name for folder in RECORDED.glob("*/"))


@functools.cache
def recording(release, name):
    """`name` is "interface", or "sqlite" or "postgresql" for what that database's dump holds."""
    return yaml.safe_load((RECORDED / release / f"{name}.yaml").read_text())


def restore_sqlite(release, path):
    """Returns the URL of a database that holds what the release wrote."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript((RECORDED / release / "sqlite.sql").read_text())
    return f"sqlite:///{path}"


def restore_postgresql(release, postgres):
    """Returns the URL of a database that holds what the release wrote."""
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((RECORDED / release / "postgresql.sql").read_text())
    return url


def withdrawn(part, today):
    """Lists all that a release offered in one part of its interface and `today` does not."""
    assert RELEASES, "no release is recorded"
    lost = []
    for release in RELEASES:
        for subject, facts in recording(release, "interface")[part].items():
            if subject not in today:
                lost.append(f"{release}: {subject}")
                continue
            gone = [fact for fact in facts if fact not in today[subject]]
            lost += [f"{release}: {subject}: {fact}" for fact in gone]
    return lost


def without_new_fields(today, released):
    """Drops the fields that a later release may add, so that the rest can be compared exactly."""
    if isinstance(today, dict) and isinstance(released, dict):
        shared = today.keys() & released.keys()
        return {name: without_new_fields(today[name], released[name]) for name in shared}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_new_fields, today, released))
    return today
