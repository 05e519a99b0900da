"""The journals of background jobs, and who holds each job's lease."""

from alembic import op
from sqlalchemy import Column, Integer, String, Text

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("records", Column("holder", String))
    op.add_column("records", Column("lapses", Integer, nullable=False, server_default="0"))
    op.create_table(
        "job_journal",
        Column("record_id", String, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("entry", Text, nullable=False),
    )
