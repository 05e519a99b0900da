"""What is left of a key's or a team's budget."""

from deployments.contracts.money import TRILLION
from deployments.ingress.access.accounts import Account
from deployments.ingress.access.limits import Limiter


def budget_remaining(limiter: Limiter, account: Account) -> float | None:
    """None for an account without a budget."""
    if account.limits.budget is None:
        return None
    budget = next(each for each in limiter.standings(account) if each.name == "budget")
    return budget.remaining / TRILLION
