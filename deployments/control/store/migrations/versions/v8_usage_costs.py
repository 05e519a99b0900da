"""Each usage row's team, user and cost, and when it was written."""

from alembic import op
from sqlalchemy import BigInteger, Column, String

revision = "8"
down_revision = "7"


def upgrade() -> None:
    for name in ("team_id", "end_user"):
        op.add_column("usage", Column(name, String, nullable=False, server_default=""))
    for name in ("cost_units", "cost_millionths", "cost_trillionths", "written"):
        op.add_column("usage", Column(name, BigInteger, nullable=False, server_default="0"))
    op.create_index("usage_by_time_written", "usage", ["day", "written"])
    op.create_index("usage_by_key", "usage", ["key_id", "day"])
