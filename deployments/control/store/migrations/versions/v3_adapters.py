"""The LoRA adapters that admins add."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, String

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "adapters",
        Column("name", String, primary_key=True),
        Column("model", String, nullable=False),
        Column("config", JSON, nullable=False),
        Column("created", BigInteger, nullable=False),
    )
