"""Admins' changes of configured models, and the aliases that admins set."""

from alembic import op
from sqlalchemy import JSON, Column, String

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "model_changes",
        Column("name", String, primary_key=True),
        Column("config_digest", String, primary_key=True),
        Column("config", JSON, nullable=False),
    )
    op.create_table(
        "aliases",
        Column("name", String, primary_key=True),
        Column("config_digest", String, primary_key=True),
        Column("config", JSON, nullable=False),
    )
