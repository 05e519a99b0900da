import pytest

from deployments.ingress.jobs import background, following, generating, writer
from tests.ingress.jobs.shared_store import SharedStore
from tests.support.migrated import sqlite_engine


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty SQLite file. The jobs that use it write and try again within milliseconds."""
    for module, pause in (
        (writer, "WRITE_INTERVAL_S"),
        (writer, "_RETRY_PAUSE_S"),
        (following, "WRITE_INTERVAL_S"),
        (generating, "_RETRY_PAUSE_S"),
        (background, "_ADOPTION_INTERVAL_S"),
    ):
        monkeypatch.setattr(module, pause, 0.005)
    engine = sqlite_engine(tmp_path)
    yield SharedStore(engine)
    engine.dispose()
