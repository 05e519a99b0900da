"""Files, their content, and batches."""

from alembic import op
from sqlalchemy import BigInteger, Column, Float, Integer, LargeBinary, String, Text

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.create_table(
        "files",
        Column("id", String, primary_key=True),
        Column("key_id", String, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("bytes", BigInteger),
        Column("purpose", String),
        Column("filename", String),
        Column("created", BigInteger),
        Column("expires", BigInteger, index=True),
    )
    op.create_index("files_in_order", "files", ["key_id", "position"])
    op.create_table(
        "file_chunks",
        Column("file_id", String, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "batches",
        Column("id", String, primary_key=True),
        Column("key_id", String, nullable=False),
        Column("position", BigInteger, nullable=False, index=True),
        Column("input_file_id", String, nullable=False, index=True),
        Column("request", Text, nullable=False),
        Column("progress", Text, nullable=False),
        Column("writes", Integer, nullable=False),
        Column("cancelling_at", BigInteger),
        Column("holder", String, nullable=False),
        Column("lease_ends", Float, index=True),
        Column("lapses", Integer, nullable=False),
        Column("expires", BigInteger, nullable=False, index=True),
    )
    op.create_index("batches_in_order", "batches", ["key_id", "position"])
