"""Keys, usage, model overrides and added models."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Integer, String

revision = "1"
down_revision = None


def _primary(*names: str) -> list[Column[str]]:
    return [Column(name, String, primary_key=True) for name in names]


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def upgrade() -> None:
    op.create_table(
        "keys",
        *_primary("id"),
        Column("hash", String, nullable=False, unique=True),
        *_required(name=String, admin=Boolean, limits=JSON, weight=Float, created=BigInteger),
        Column("revoked", BigInteger),
    )
    op.create_table("facts", *_primary("name"))
    op.create_table(
        "usage",
        *_primary("day", "key_id", "model", "ingress"),
        *_required(
            requests=BigInteger,
            prompt_tokens=BigInteger,
            completion_tokens=BigInteger,
            cached_tokens=BigInteger,
        ),
    )
    op.create_table(
        "model_overrides",
        *_primary("name"),
        *_required(config_digest=String, loaded=Boolean),
        Column("min_replicas", Integer),
        Column("max_replicas", Integer),
    )
    op.create_table("added_models", *_primary("name"), *_required(config=JSON, created=BigInteger))
