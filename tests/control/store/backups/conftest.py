import tempfile
import uuid
from pathlib import Path

import pytest

from deployments.config import AdapterConfig, KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store.batch_queries import BatchQueries
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.rows import Override
from deployments.control.store.usage_queries import write_totals
from tests.control.store import AWKWARD
from tests.control.store.backups import JOB, journal_entry, store_at
from tests.control.store.test_batches import add_running_batch
from tests.support.migrated import migrated_postgres, migrated_sqlite


@pytest.fixture
def empty(request, tmp_path):
    """A function that gives the URL of an unused database of a kind."""

    def make(kind="sqlite"):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/{uuid.uuid4().hex}/rayloom.db"
        return request.getfixturevalue("postgres").new_database()

    return make


@pytest.fixture
def filled(request, tmp_path):
    """Like `empty`, with the rows that a server writes."""

    def make(kind="sqlite"):
        if kind == "sqlite":
            url = migrated_sqlite(Path(tempfile.mkdtemp(dir=tmp_path), "rayloom.db"))
        else:
            url = migrated_postgres(request.getfixturevalue("postgres"))
        adapter = AdapterConfig(name="legal", source="/legal")
        limits = KeyLimits(tokens_per_day=2**63 - 1)
        name = AWKWARD + "\\N\t\r\n\u2028"
        with store_at(url) as store:
            store.add_key("admin hash", Key("key_admin", name, admin=True, created=1))
            store.add_key("user hash", Key("key_user", "", False, limits, 0.1 + 0.2, created=2))
            store.add_model(ModelConfig(name="added", load="manual", adapters=(adapter,)))
            store.set_override("added", Override("digest", loaded=False))
            scope = UsageScope("2026-01-01", "key_user", "m")
            write_totals(store, {("ingress", scope): Usage(1, 2**53 + 1, 3)})
            records = RecordQueries(store.engine)
            records.add([JOB], 60, journal_entry(0))
            records.append(journal_entry(1), 0, ["first", "second"], [JOB])
            add_running_batch(BatchQueries(store.engine))
        return url

    return make
