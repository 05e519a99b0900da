"""The limits of an API key."""

from typing import Annotated, Literal

from pydantic import (
    Field,
)

from deployments.validation import (
    AnyCase,
    Money,
    Name,
    PositiveAmount,
    PositiveCount,
    Section,
)

DEFAULT_STORAGE_MB = 1024

Limit = Annotated[PositiveCount, Field(lt=2**63)]
"""A limit of an API key, which must fit the database's 64-bit integers."""


class Budget(Section):
    """The most that may be spent in each UTC day or calendar month."""

    amount: Money
    period: Annotated[Literal["day", "month"], AnyCase]


class KeyLimits(Section):
    """What an API key may use.

    In `key_defaults`, None means no limit, except for `storage_mb`, which always has one.
    In a key, None means the value from `key_defaults`.
    """

    models: Annotated[list[Name], Field(max_length=1000)] | None = None
    requests_per_minute: Limit | None = None
    tokens_per_day: Limit | None = None
    max_concurrent: Limit | None = None
    tokens_per_minute: Limit | None = None
    budget: Budget | None = None
    storage_mb: PositiveAmount | None = None

    def only_limits(self) -> "KeyLimits":
        """The limits without the fields that a subclass adds."""
        return KeyLimits(**{name: getattr(self, name) for name in KeyLimits.model_fields})
