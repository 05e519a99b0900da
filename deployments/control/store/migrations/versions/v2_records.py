"""Stored responses and their events."""

from alembic import op
from sqlalchemy import Column, Float, Integer, String, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "records",
        Column("id", String, primary_key=True),
        *(Column(name, String, nullable=False) for name in ("kind", "key_id", "state")),
        Column("event_count", Integer, nullable=False),
        *(Column(name, Float, index=True) for name in ("expires", "lease_ends")),
        *(Column(name, Text, nullable=False) for name in ("body", "context")),
    )
    op.create_table(
        "record_events",
        Column("record_id", String, primary_key=True),
        Column("sequence", Integer, primary_key=True),
        Column("event", Text, nullable=False),
    )
