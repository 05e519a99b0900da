"""Databases with the current schema and no data.

Each is a copy of one that the real migrations built, because copying is many times faster.
"""

import functools
import tempfile
from pathlib import Path

from sqlalchemy import URL, make_url

from deployments.control.store.database import connect, migrate


def migrated_sqlite(path):
    """Writes the file, and returns its URL."""
    path.write_bytes(_migrated_file())
    return f"sqlite:///{path}"


def migrated_postgres(server):
    """Creates a database on the server, and returns its URL."""
    return server.new_database(copy_of=_migrated_template(server))


def sqlite_engine(folder):
    """An engine on a new file in the folder."""
    return connect(make_url(migrated_sqlite(folder / "rayloom.db")))


@functools.cache
def _migrated_file():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rayloom.db")
        _migrate(URL.create("sqlite", database=str(path)))
        return path.read_bytes()


@functools.cache
def _migrated_template(server):
    url = server.new_database()
    _migrate(make_url(url).set(drivername="postgresql+psycopg"))
    return url


def _migrate(url):
    engine = connect(url)
    migrate(engine)
    engine.dispose()
