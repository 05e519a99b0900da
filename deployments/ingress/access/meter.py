"""Prices one request's usage, and bills it to its key, its team and its user."""

import time
from collections.abc import Callable

from deployments.contracts.keys import Key
from deployments.contracts.money import TokenPrices
from deployments.contracts.usage import Usage, UsageScope, today
from deployments.ingress.access.accounts import limited_accounts
from deployments.ingress.access.ledger import Ledger


class Meter:
    """The team and the prices stay as they were when the request reached its model."""

    def __init__(
        self,
        ledger: Ledger,
        key: Key,
        user: str,
        model: str,
        prices: TokenPrices,
        bill: Callable[[UsageScope, Usage], None] | None = None,
    ) -> None:
        """`bill` takes the usage in the ledger's place."""
        self.model = model
        self.team = key.team.id if key.team else ""
        self.user = ledger.user_to_bill(key.id, user)
        self.prices = prices
        self._ledger = ledger
        self._bill = bill or ledger.bill
        self._key_id = key.id
        self._accounts_with_token_rate = [
            account.id for account in limited_accounts(key) if account.limits.tokens_per_minute
        ]
        self._recorded = Usage()

    def record(self, so_far: Usage, bills: bool = True) -> Usage:
        """Takes all that the request has used until now, and returns it with its cost.

        Without `bills`, the tokens count only towards `tokens_per_minute`.
        """
        priced = self.prices.applied_to(so_far)
        growth = priced.minus(self._recorded)
        self._recorded = priced
        if bills:
            scope = UsageScope(today(), self._key_id, self.model, self.team, self.user)
            self._bill(scope, growth)
        if growth.tokens:
            for account in self._accounts_with_token_rate:
                self._ledger.load_to_change(account).tokens[int(time.time())] += growth.tokens
        return priced
