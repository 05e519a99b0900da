"""Helpers that use a database by its URL, as the commands do."""

import contextlib
import io
import os
from unittest import mock

from deployments.contracts.records import JournalEntry, Lease, Record
from deployments.contracts.usage import Usage
from deployments.control.store.backups import restoring, saving
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Store

BOTH_WAYS = [("sqlite", "postgresql"), ("postgresql", "sqlite")]
KINDS = ["sqlite", "postgresql"]
JOB = Record("job", "response", "key_user", {"a": "\0"}, state="running")


def journal_entry(position):
    return JournalEntry(Lease(JOB.id, "holder"), position, "[]", JOB.key_id, "m", Usage())


@contextlib.contextmanager
def engine_at(url):
    with mock.patch.dict(os.environ, RAYLOOM_DATABASE_URL=url):
        engine = connect(database_url())
    try:
        yield engine
    finally:
        engine.dispose()


@contextlib.contextmanager
def store_at(url, version="head"):
    with engine_at(url) as engine:
        migrate(engine, version)
        yield Store(engine)


def back_up(url, output=None):
    output = output or io.BytesIO()
    with engine_at(url) as engine:
        saving.back_up(engine, output)
    return output.getvalue()


def restore(url, backup, replace=False):
    with engine_at(url) as engine:
        return restoring.restore(engine, io.BytesIO(backup), replace)
