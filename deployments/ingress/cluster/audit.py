"""Sends the outcomes of attempted changes to Control, for the audit log."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import replace

from deployments.contracts.audit import MOST_DENIALS_A_DAY, Outcome
from deployments.contracts.failures import RequestError
from deployments.ingress.cluster.client import ControlClient

_SEND_INTERVAL_S = 1
_SEND_TIMEOUT_S = 5
_LARGEST_BATCH = 200
# One more than can get entries, so that the outcome which counts the rest is not among those.
_MOST_UNSENT_OF_A_KEY = MOST_DENIALS_A_DAY + 1


class AuditOutbox:
    """However fast keys without rights call, this ingress sends Control one batch a second."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control
        self._unsent: dict[str, list[Outcome]] = defaultdict(list)
        """By key id."""
        self._sending = asyncio.Lock()

    async def add(self, outcome: Outcome) -> None:
        """An admin's outcome is stored when this returns, unless Control or its store is away."""
        if outcome.is_denial or not await self._send([outcome]):
            self.add_later(outcome)

    def add_later(self, outcome: Outcome) -> None:
        unsent = self._unsent[outcome.attempt.key_id]
        if len(unsent) < _MOST_UNSENT_OF_A_KEY:
            unsent.append(outcome)
        else:
            unsent[-1] = replace(unsent[-1], count=unsent[-1].count + outcome.count)

    async def run(self) -> None:
        """Sends what has gathered, until it is cancelled."""
        while True:
            await asyncio.sleep(_SEND_INTERVAL_S)
            await self.flush()

    async def flush(self) -> None:
        """Sends one batch. If that fails, its outcomes wait for the next."""
        async with self._sending:
            batch: list[Outcome] = []
            while self._unsent and len(batch) < _LARGEST_BATCH:
                # The key that has waited longest goes first.
                batch += self._unsent.pop(next(iter(self._unsent)))
            if batch and not await self._send(batch):
                for outcome in batch:
                    self.add_later(outcome)

    async def _send(self, outcomes: list[Outcome]) -> bool:
        if not self._control.reachable:
            return False
        with contextlib.suppress(RequestError, TimeoutError):
            async with asyncio.timeout(_SEND_TIMEOUT_S):
                await self._control.audit(outcomes)
            return True
        return False
