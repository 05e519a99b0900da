"""The current schema. Every change to it needs a migration."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
)

metadata = MetaData()

keys = Table(
    "keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("hash", String, nullable=False, unique=True),
    Column("name", String, nullable=False),
    Column("admin", Boolean, nullable=False),
    Column("limits", JSON, nullable=False),
    Column("weight", Float, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("revoked", BigInteger),
)

facts = Table("facts", metadata, Column("name", String, primary_key=True))

# Each ingress process has rows of its own, so writers never overwrite each other and a retry counts nothing twice.
usage = Table(
    "usage",
    metadata,
    Column("day", String, primary_key=True),
    Column("key_id", String, primary_key=True),
    Column("model", String, primary_key=True),
    Column("ingress", String, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("prompt_tokens", BigInteger, nullable=False),
    Column("completion_tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
)

overrides = Table(
    "model_overrides",
    metadata,
    Column("name", String, primary_key=True),
    Column("config_digest", String, nullable=False),
    Column("loaded", Boolean, nullable=False),
    Column("min_replicas", Integer),
    Column("max_replicas", Integer),
    Column("options", JSON, nullable=False, server_default="{}"),
)

added_models = Table(
    "added_models",
    metadata,
    Column("name", String, primary_key=True),
    Column("config", JSON, nullable=False),
    Column("created", BigInteger, nullable=False),
)

# Contents are JSON in ASCII, because PostgreSQL's text and JSON types cannot hold every character.
records = Table(
    "records",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("parent", String),
    Column("label", String),
    Column("position", BigInteger, nullable=False),
    Column("state", String, nullable=False),
    Column("active_in", String, unique=True),  # the parent, while this is running or waiting
    Column("event_count", Integer, nullable=False),
    Column("expires", Float, index=True),
    Column("lease_ends", Float, index=True),
    Column("body", Text, nullable=False),
    Column(
        "edits", Text, nullable=False
    ),  # the client's changes to the body, which its writer must not undo
    Column("context", Text, nullable=False),
    Index("records_in_order", "parent", "kind", "key_id", "position"),
)

record_events = Table(
    "record_events",
    metadata,
    Column("record_id", String, primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("event", Text, nullable=False),
)
