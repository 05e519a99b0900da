"""Money in exact arithmetic.

A price has six decimal places and is for a million tokens. So every cost is a whole number of
trillionths of the currency's unit, and is kept as an `int`, which neither rounds nor overflows.
"""

from decimal import Decimal
from typing import NamedTuple

from deployments.config import Price
from deployments.contracts.usage import Usage

MILLION = 10**6
TRILLION = 10**12


def to_trillionths(amount: Decimal) -> int:
    numerator, denominator = amount.as_integer_ratio()
    return numerator * TRILLION // denominator


def format_cost(trillionths: int) -> str:
    """The exact amount in the currency's unit, with no exponent and no trailing zeros."""
    sign = "-" if trillionths < 0 else ""
    units, fraction = divmod(abs(trillionths), TRILLION)
    return f"{sign}{units}.{fraction:012}".rstrip("0").removesuffix(".")


class TokenPrices(NamedTuple):
    """What one token of each kind costs, in trillionths."""

    input: int = 0
    cached_input: int = 0
    output: int = 0

    @classmethod
    def of(cls, price: Price | None) -> "TokenPrices":
        if price is None:
            return FREE
        cached_input = price.input if price.cached_input is None else price.cached_input
        amounts = (price.input, cached_input, price.output)
        return cls(*(to_trillionths(amount) // MILLION for amount in amounts))

    def applied_to(self, used: Usage) -> Usage:
        """The same usage, with its cost."""
        requests, prompt, completion, cached, _ = used
        cost = (prompt - cached) * self.input + cached * self.cached_input
        cost += completion * self.output
        return Usage(requests, prompt, completion, cached, cost)

    def most_for(self, prompt_tokens: int, completion_tokens: int) -> int:
        """The cost of these tokens at worst, however many of them turn out to be cached."""
        return prompt_tokens * max(self.input, self.cached_input) + completion_tokens * self.output


FREE = TokenPrices()
