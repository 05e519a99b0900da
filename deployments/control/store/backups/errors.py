"""The error that a backup or a restore raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Engine
from sqlalchemy.exc import DBAPIError


class BackupError(Exception):
    """A backup or a restore has failed. The message gives the cause, for the operator."""


def describe_database(url: URL) -> str:
    """Names a database without its password, which may also be among the URL's options."""
    if url.get_backend_name() == "sqlite":
        return f"the SQLite database {url.database}"
    address = url.set(drivername="postgresql", query={})
    return f"the database {address.render_as_string(hide_password=True)}"


def first_line(error: BaseException) -> str:
    """The driver's own message. Its later lines, and SQLAlchemy's, may quote stored values."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).partition("\n")[0]


@contextmanager
def explain_database_errors(engine: Engine) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
        database = describe_database(engine.url)
        raise BackupError(f"{database} cannot be used: {first_line(error)}") from error
