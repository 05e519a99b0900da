"""Connects to the database and brings its schema up to date."""

import logging
import os
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from platformdirs import user_data_path
from sqlalchemy import URL, Connection, Engine, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError

from deployments.control.store.tables import VERSION_TABLE
from deployments.control.store.timeouts import enforce_timeouts, with_migration_timeouts
from deployments.validation import ConfigError

logger = logging.getLogger(__name__)

_URL_VARIABLE = "RAYLOOM_DATABASE_URL"
_MIGRATION_LOCK_ID = int.from_bytes(b"rayloom")
# A server that cannot be reached must give an error, or it would hold the store's only thread.
_POSTGRES_NETWORK_TIMEOUTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "5",
}


def database_url() -> URL:
    """The URL that the operator has set, or else a SQLite file in the user's data folder."""
    given = os.environ.get(_URL_VARIABLE, "").strip()
    if not given:
        return URL.create("sqlite", database=str(user_data_path("rayloom") / "rayloom.db"))
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        # The variable may hold a password, so the message leaves its value out.
        raise ConfigError(
            f"{_URL_VARIABLE} is not a URL like sqlite:///path or postgresql://user@host/name"
        ) from None
    backend = url.drivername.lower().partition("+")[0]
    if backend in ("postgres", "postgresql"):
        query = _POSTGRES_NETWORK_TIMEOUTS | dict(url.query)
        return url.set(drivername="postgresql+psycopg", query=query)
    if backend != "sqlite":
        raise ConfigError(
            f"{_URL_VARIABLE} names {backend}, but only sqlite and postgresql are supported"
        )
    if not url.database or url.database == ":memory:":
        raise ConfigError(f"{_URL_VARIABLE} must name a SQLite file, as in sqlite:///path")
    return url.set(drivername="sqlite", database=str(Path(url.database).expanduser()))


def connect(url: URL) -> Engine:
    """Returns an engine, which opens connections as they are needed."""
    driver_options = {}
    if url.get_backend_name() == "postgresql":
        # This turns prepared statements off. They belong to one server connection, and PgBouncer
        # may run each transaction on another.
        driver_options = {"prepare_threshold": None}
    engine = create_engine(
        url, connect_args=driver_options, pool_pre_ping=True, hide_parameters=True
    )
    enforce_timeouts(engine)
    return engine


def migrate(engine: Engine, version: str = "head") -> None:
    """Upgrades the schema. Several processes may do so at once, as during a cluster upgrade."""
    make_sqlite_folder(engine)
    with with_migration_timeouts(engine).begin() as connection:
        # Looking first spares a restart from waiting for the lock while another cluster migrates.
        if not _needs_upgrade(connection):
            return
        take_migration_lock(connection)
        if _needs_upgrade(connection):
            upgrade(connection, version)


def make_sqlite_folder(engine: Engine) -> None:
    if engine.dialect.name == "sqlite":
        folder = Path(engine.url.database or "").parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def upgrade(connection: Connection, version: str) -> None:
    """Runs the migrations up to `version`, in the connection's transaction."""
    config = _alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, version)


def schema_version(connection: Connection) -> str | None:
    """The version of the database's schema. None if Rayloom has never used the database."""
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def known_versions() -> list[str]:
    """The versions of the schema that this release has migrations for, oldest first."""
    newest_first = ScriptDirectory.from_config(_alembic_config()).walk_revisions()
    return [script.revision for script in newest_first][::-1]


def _needs_upgrade(connection: Connection) -> bool:
    """Whether the schema is older than this release's.

    A version that this release does not know comes from a newer release. Migrations only add to
    the schema, so such a schema can be used as it is.
    """
    current = schema_version(connection)
    if current is None:
        return True
    known = known_versions()
    if current not in known:
        logger.warning("The database has schema %s, from a newer release; using it as is", current)
        return False
    return current != known[-1]


def _alembic_config() -> Config:
    scripts = str(Path(__file__).with_name("migrations"))
    config = Config()
    # Alembic's options go through ConfigParser, which takes a single "%" for a substitution.
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    return config


def take_migration_lock(connection: Connection) -> None:
    """Keeps other processes from migrating until the connection's transaction ends."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _MIGRATION_LOCK_ID})
