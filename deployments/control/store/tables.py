"""The current schema. Every change to it needs a migration.

An older release goes on using the database after a migration, and never sees the new columns. So a
migration may only add, a new column needs a default or must allow null, and a new restriction on a
key belongs in `keys.limits`, where an older release notices it and refuses the key.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

VERSION_TABLE = "rayloom_schema"
"""The table in which Alembic notes the version of the schema."""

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
    # When the key was revoked, in Unix seconds. Null for a key that is in force.
    Column("revoked", BigInteger),
    Column("metadata", JSON),
    # True for a key that was revoked before revoking deleted its stored objects.
    Column("keeps_objects", Boolean),
)

# A key names its team in `keys.limits`. A deleted team's row stays, so that reports can name it.
teams = Table(
    "teams",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("limits", JSON, nullable=False),
    Column("weight", Float, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("deleted", BigInteger),
)

# The secrets that rotation has replaced. A row stays after its grace period, so that neither an
# import nor a restore brings the secret back.
retired_secrets = Table(
    "retired_secrets",
    metadata,
    Column("hash", String, primary_key=True),
    Column("key_id", String, nullable=False),
    Column("grace_ends_at", Float, nullable=False),
)

# One row, to which triggers give a new random value whenever one of the three tables above is
# written. So it also shows the writes of an older release, of a restore, and of a person.
key_stamp = Table("key_stamp", metadata, Column("stamp", String, primary_key=True))

# A row records that something has happened. The only one is "had_key".
facts = Table("facts", metadata, Column("name", String, primary_key=True))

# Each ingress process has rows of its own, which hold its running totals. So writers never
# overwrite each other, and a repeated write counts nothing twice. Background jobs add to rows of
# their own, together with their journals' entries.
#
# An older release needs the primary key as it is. So in a row with a team or a user, `ingress` ends
# in a slash and a hash of the two.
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
    Column("team_id", String, nullable=False, server_default=""),
    Column("end_user", String, nullable=False, server_default=""),
    # The cost is the sum of these three. SQLite adds up only 64-bit integers exactly, and one of
    # those could not hold both a fraction of a cent and a year's spending in a small currency.
    Column("cost_units", BigInteger, nullable=False, server_default="0"),
    Column("cost_millionths", BigInteger, nullable=False, server_default="0"),
    Column("cost_trillionths", BigInteger, nullable=False, server_default="0"),
    # When the row last changed, in Unix seconds. 0 if an older release wrote it.
    Column("written", BigInteger, nullable=False, server_default="0"),
    Index("usage_by_time_written", "day", "written"),
    Index("usage_by_key", "key_id", "day"),
)

# An admin's latest load or unload of each model.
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

# The models that admins have added through the API.
added_models = Table(
    "added_models",
    metadata,
    Column("name", String, primary_key=True),
    Column("config", JSON, nullable=False),
    Column("created", BigInteger, nullable=False),
)

# A configured model's whole entry, as an admin has changed it. `config_digest` is that of the entry
# in the file. It is part of the key because two clusters with different files may share a database.
model_changes = Table(
    "model_changes",
    metadata,
    Column("name", String, primary_key=True),
    Column("config_digest", String, primary_key=True),
    Column("config", JSON, nullable=False),
)

# The aliases that admins have set. `config_digest` is empty unless one replaces a configured alias.
aliases = Table(
    "aliases",
    metadata,
    Column("name", String, primary_key=True),
    Column("config_digest", String, primary_key=True),
    Column("config", JSON, nullable=False),
)

# The LoRA adapters that admins have added. They are not kept in their model's entry, which an
# older release could then not read.
adapters = Table(
    "adapters",
    metadata,
    Column("name", String, primary_key=True),
    Column("model", String, nullable=False),
    Column("config", JSON, nullable=False),
    Column("created", BigInteger, nullable=False),
)

# Stored responses, threads and the like. `body`, `edits` and `context` are JSON escaped to ASCII,
# because PostgreSQL's text and JSON types cannot hold every character.
records = Table(
    "records",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("parent", String),
    Column("label", String),
    # Orders a list of records from the oldest to the newest.
    Column("position", BigInteger, nullable=False),
    Column("state", String, nullable=False),
    # The parent's id while the record is running or waiting. The column is unique, so that the
    # database itself allows a parent only one such child.
    Column("active_in", String, unique=True),
    Column("event_count", Integer, nullable=False),
    Column("expires", Float, index=True),
    Column("lease_ends", Float, index=True),
    Column("body", Text, nullable=False),
    # The client's changes to the body. They are kept apart, so that a job that rewrites the body
    # does not undo them.
    Column("edits", Text, nullable=False),
    Column("context", Text, nullable=False),
    # Names the lease of a running record's job. It is empty while the job waits to be adopted.
    Column("holder", String),
    # How often the job's lease has run out.
    Column("lapses", Integer, nullable=False, server_default="0"),
    Index("records_in_order", "parent", "kind", "key_id", "position"),
)

# The events that a record's job has streamed, kept so that a client can read them again.
record_events = Table(
    "record_events",
    metadata,
    Column("record_id", String, primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("event", Text, nullable=False),
)

# What another ingress needs to go on with a running record's job. It is deleted when the job ends.
job_journal = Table(
    "job_journal",
    metadata,
    Column("record_id", String, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("entry", Text, nullable=False),
)

# The files that keys have uploaded, and the results of their batches.
files = Table(
    "files",
    metadata,
    Column("id", String, primary_key=True),
    Column("key_id", String, nullable=False),
    Column("position", BigInteger, nullable=False),
    # Null once the file is deleted. The row stays until its chunks are gone.
    Column("bytes", BigInteger),
    # These three are null while the file is being written, and its key cannot see it until then.
    Column("purpose", String),
    Column("filename", String),
    Column("created", BigInteger),
    # Null while a batch writes the file.
    Column("expires", BigInteger, index=True),
    Index("files_in_order", "key_id", "position"),
)

# `start` is the place in the file of a chunk's first byte.
file_chunks = Table(
    "file_chunks",
    metadata,
    Column("file_id", String, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# `request` is a `BatchOrder` and `progress` a `Progress`, as JSON escaped to ASCII.
batches = Table(
    "batches",
    metadata,
    Column("id", String, primary_key=True),
    Column("key_id", String, nullable=False),
    Column("position", BigInteger, nullable=False, index=True),
    Column("input_file_id", String, nullable=False, index=True),
    Column("request", Text, nullable=False),
    Column("progress", Text, nullable=False),
    Column("writes", Integer, nullable=False),
    Column("cancelling_at", BigInteger),
    # Names the batch's lease. It is empty while the batch waits to be adopted.
    Column("holder", String, nullable=False),
    # Null once the batch has ended.
    Column("lease_ends", Float, index=True),
    Column("lapses", Integer, nullable=False),
    # When the completion window ends. Once the batch has ended, when its row is deleted.
    Column("expires", BigInteger, nullable=False, index=True),
    Index("batches_in_order", "key_id", "position"),
)

# The size at which each stored object was last counted. `source` is the name of its table. The row
# outlives an object that an older release deletes, and so shows what to take off the total.
storage_objects = Table(
    "storage_objects",
    metadata,
    Column("source", String, primary_key=True),
    Column("id", String, primary_key=True),
    Column("key_id", String, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

# The sum of each key's rows in `storage_objects`.
storage_totals = Table(
    "storage_totals",
    metadata,
    Column("key_id", String, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)

# An entry for each attempt to change something. Ids sort by time. `request` and `changes` are JSON
# escaped to ASCII, as in `records`.
audit_log = Table(
    "audit_log",
    metadata,
    Column("id", String, primary_key=True),
    Column("time", BigInteger, nullable=False),
    Column("key_id", String, nullable=False),
    Column("key_name", String, nullable=False),
    Column("client", String),
    Column("action", String, nullable=False),
    Column("target", String),
    Column("request", Text),
    Column("changes", Text, nullable=False),
    # The reply's HTTP status. Null from the first change until the reply.
    Column("status", Integer),
    Column("error", String),
    # How many attempts the entry stands for.
    Column("count", BigInteger, nullable=False),
    Index("audit_log_by_key", "key_id", "id"),
    Index("audit_log_by_target", "target", "id"),
)
