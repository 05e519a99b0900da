"""The audit log."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, String, Text

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.create_table(
        "audit_log",
        Column("id", String, primary_key=True),
        Column("time", BigInteger, nullable=False),
        Column("key_id", String, nullable=False),
        Column("key_name", String, nullable=False),
        Column("client", String),
        Column("action", String, nullable=False),
        Column("target", String),
        Column("request", Text),
        Column("changes", Text, nullable=False),
        Column("status", Integer),
        Column("error", String),
        Column("count", BigInteger, nullable=False),
    )
    op.create_index("audit_log_by_key", "audit_log", ["key_id", "id"])
    op.create_index("audit_log_by_target", "audit_log", ["target", "id"])
