"""Connects to the database and brings its schema up to date."""

import os
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from platformdirs import user_data_path
from sqlalchemy import URL, Engine, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError

from deployments.config import ConfigError

_VARIABLE = "RAYLOOM_DATABASE_URL"
_MIGRATION_LOCK = int.from_bytes(b"rayloom")
# A database that stops answering must give an error, not hold Control's only store thread.
_POSTGRES_TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "5000", "keepalives_idle": "5"}


def database_url() -> URL:
    given = os.environ.get(_VARIABLE, "").strip()
    if not given:
        return URL.create("sqlite", database=str(user_data_path("rayloom") / "rayloom.db"))
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        # The value may hold a password, so the message leaves it out.
        raise ConfigError(
            f"{_VARIABLE} is not a URL like sqlite:///path or postgresql://user@host/name"
        ) from None
    backend = url.drivername.lower().partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=_POSTGRES_TIMEOUTS | dict(url.query))
    if backend != "sqlite":
        raise ConfigError(
            f"{_VARIABLE} names {backend}, but only sqlite and postgresql are supported"
        )
    if url.database in (None, "", ":memory:"):
        raise ConfigError(f"{_VARIABLE} must name a SQLite file, as in sqlite:///path")
    return url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser()))


def connect(url: URL) -> Engine:
    return create_engine(url, pool_pre_ping=True, hide_parameters=True)


def migrate(engine: Engine, version: str = "head") -> None:
    """Safe to run from several processes at once, as two clusters do during an upgrade."""
    if engine.dialect.name == "sqlite":
        Path(engine.url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    config = Config()
    config.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _MIGRATION_LOCK})
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, version)
        except CommandError as error:
            raise ConfigError(f"the database was written by a newer Rayloom ({error})") from error
