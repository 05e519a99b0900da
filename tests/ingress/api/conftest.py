import pytest
from sqlalchemy import URL

from deployments.control.store.database import connect, migrate
from deployments.control.store.record_queries import RecordQueries


@pytest.fixture
def answer_from_store(tmp_path):
    """An `answer` for `FakeControl` that runs record queries on a real, empty SQLite file."""
    engine = connect(URL.create("sqlite", database=str(tmp_path / "rayloom.db")))
    migrate(engine)
    queries = RecordQueries(engine)

    async def answer(call):
        return getattr(queries, call.method_name)(*call.arguments, **call.keywords)

    yield answer
    engine.dispose()
