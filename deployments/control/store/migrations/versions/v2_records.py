"""Records with their events, and the options of a load."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Float, Integer, String, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "records",
        Column("id", String, primary_key=True),
        *(Column(name, String, nullable=False) for name in ("kind", "key_id", "state")),
        *(Column(name, String) for name in ("parent", "label")),
        Column("active_in", String, unique=True),
        Column("position", BigInteger, nullable=False),
        Column("event_count", Integer, nullable=False),
        *(Column(name, Float, index=True) for name in ("expires", "lease_ends")),
        *(Column(name, Text, nullable=False) for name in ("body", "edits", "context")),
    )
    op.create_index("records_in_order", "records", ["parent", "kind", "key_id", "position"])
    op.add_column("model_overrides", Column("options", JSON, nullable=False, server_default="{}"))
    op.create_table(
        "record_events",
        Column("record_id", String, primary_key=True),
        Column("sequence", Integer, primary_key=True),
        Column("event", Text, nullable=False),
    )
