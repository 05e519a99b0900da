import pytest

from deployments.ingress.access import limits
from deployments.ingress.batches import answering, job, runner
from deployments.ingress.cluster import files
from tests.ingress.batches.rig import BatchStore
from tests.support.migrated import sqlite_engine


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty SQLite file. The batches that use it write and try again within milliseconds."""
    for module, pause in (
        (job, "_WRITE_INTERVAL_S"),
        (answering, "_RETRY_PAUSE_S"),
        (limits, "_LOW_PRIORITY_POLL_S"),
        (files, "_RETRY_PAUSE_S"),
        (runner, "_ADOPTION_INTERVAL_S"),
    ):
        monkeypatch.setattr(module, pause, 0.005)
    engine = sqlite_engine(tmp_path)
    yield BatchStore(engine)
    engine.dispose()
