import pytest

from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Store
from tests.control.cluster import Cluster
from tests.support.migrated import migrated_postgres, migrated_sqlite


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path, monkeypatch):
    """Points Rayloom at a database without data, and gives its URL.

    It has the current schema, unless the test is marked `unmigrated`.
    """
    is_sqlite = request.param == "sqlite"
    if request.node.get_closest_marker("unmigrated"):
        if is_sqlite:
            url = f"sqlite:///{tmp_path}/new folder/rayloom.db"
        else:
            url = request.getfixturevalue("postgres").new_database()
    elif is_sqlite:
        url = migrated_sqlite(tmp_path / "rayloom.db")
    else:
        url = migrated_postgres(request.getfixturevalue("postgres"))
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", f" {url}\n")
    return url


@pytest.fixture
def open_store(database):
    """A function that connects and migrates, as a new Control does."""
    engines = []

    def connect_and_migrate():
        engine = connect(database_url())
        engines.append(engine)
        migrate(engine)
        return Store(engine)

    yield connect_and_migrate
    for engine in engines:
        engine.dispose()


@pytest.fixture
def cluster(monkeypatch):
    for variable in ("RAYLOOM_API_KEYS", "RAYLOOM_ADMIN_KEYS"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(f"{variable}_FILE", raising=False)
    return Cluster(monkeypatch)
