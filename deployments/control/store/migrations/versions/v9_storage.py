"""The bytes that each key has stored, counted for the records that exist."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, String

revision = "9"
down_revision = "8"

# The columns hold only ASCII, so characters are bytes.
_COUNT_RECORDS = """
INSERT INTO storage_objects (source, id, key_id, bytes)
SELECT 'records', id, key_id, length(body) + length(edits) + length(context) + (
    SELECT coalesce(sum(length(event)), 0) FROM record_events WHERE record_id = records.id
)
FROM records
"""
_ADD_UP = """
INSERT INTO storage_totals (key_id, bytes)
SELECT key_id, sum(bytes) FROM storage_objects GROUP BY key_id
"""


def upgrade() -> None:
    op.create_table(
        "storage_objects",
        Column("source", String, primary_key=True),
        Column("id", String, primary_key=True),
        Column("key_id", String, nullable=False),
        Column("bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "storage_totals",
        Column("key_id", String, primary_key=True),
        Column("bytes", BigInteger, nullable=False),
    )
    op.execute(_COUNT_RECORDS)
    op.execute(_ADD_UP)
    # An upgrade loses nothing, so only later revocations delete a key's objects.
    op.add_column("keys", Column("keeps_objects", Boolean))
    op.execute("UPDATE keys SET keeps_objects = true WHERE revoked IS NOT NULL")
