import pytest

from deployments.control.store.record_queries import RecordQueries
from tests.support.migrated import sqlite_engine


@pytest.fixture
def answer_from_store(tmp_path):
    """An `answer` for `FakeControl` that runs record queries on a real, empty SQLite file."""
    engine = sqlite_engine(tmp_path)
    queries = RecordQueries(engine)

    async def answer(call):
        return getattr(queries, call.method_name)(*call.arguments, **call.keywords)

    yield answer
    engine.dispose()
