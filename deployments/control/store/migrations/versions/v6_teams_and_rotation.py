"""Teams, keys' metadata and earlier secrets, and the stamp that shows when any of them changes."""

import uuid

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Float, String

revision = "6"
down_revision = "5"

_STAMPED_TABLES = ("keys", "teams", "retired_secrets")


def upgrade() -> None:
    op.add_column("keys", Column("metadata", JSON))
    op.create_table(
        "teams",
        Column("id", String, primary_key=True),
        Column("name", String, nullable=False),
        Column("limits", JSON, nullable=False),
        Column("weight", Float, nullable=False),
        Column("created", BigInteger, nullable=False),
        Column("deleted", BigInteger),
    )
    op.create_table(
        "retired_secrets",
        Column("hash", String, primary_key=True),
        Column("key_id", String, nullable=False),
        Column("grace_ends_at", Float, nullable=False),
    )
    key_stamp = op.create_table("key_stamp", Column("stamp", String, primary_key=True))
    op.bulk_insert(key_stamp, [{"stamp": uuid.uuid4().hex}])
    if op.get_bind().dialect.name == "sqlite":
        _add_sqlite_triggers()
    else:
        _add_postgres_triggers()


def _add_sqlite_triggers() -> None:
    for table in _STAMPED_TABLES:
        for event in ("insert", "update", "delete"):
            op.execute(
                f"CREATE TRIGGER stamp_{table}_{event} AFTER {event} ON {table} "
                "BEGIN UPDATE key_stamp SET stamp = hex(randomblob(16)); END"
            )


def _add_postgres_triggers() -> None:
    # The function names the schema, because the writer's search path may not have it.
    op.execute(
        "CREATE OR REPLACE FUNCTION rayloom_stamp_keys() RETURNS trigger LANGUAGE plpgsql AS $$ "
        "BEGIN EXECUTE 'UPDATE ' || quote_ident(TG_TABLE_SCHEMA) || '.key_stamp SET stamp = $1' "
        "USING concat(clock_timestamp(), random()); RETURN NULL; END $$"
    )
    for table in _STAMPED_TABLES:
        op.execute(
            f"CREATE TRIGGER stamp_{table} AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION rayloom_stamp_keys()"
        )
