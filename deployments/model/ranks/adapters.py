"""Loads an adapter on every rank, or on none. Each rank reads the files and keeps its own part."""

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import RequestError
from deployments.model.adapters.pool import Loader, NoRoomError
from deployments.model.ranks.follower import Follower, FollowerAdapters, Refusal
from deployments.model.ranks.processes import RankProcesses


class RankedAdapterLoader(Loader):
    """The pool loads and unloads from one thread, so only one such call is ever under way."""

    def __init__(self, own: Loader, ranks: RankProcesses, base_source: str) -> None:
        self._own = own
        self._ranks = ranks
        ranks.adapters.tell(FollowerAdapters.open, base_source)

    def check(self, adapter: Adapter) -> str:
        return self._own.check(adapter)

    def load(self, adapter: Adapter, slot: int) -> int:
        """Returns the adapter's size over all ranks."""
        self.unload(slot)
        # Rank 0 goes first, as it alone knows how much room the GPUs have for adapters.
        size = self._own.load(adapter, slot)
        for answer in self._ranks.adapters.ask(FollowerAdapters.load, adapter, slot)():
            if isinstance(answer, Refusal):
                self.unload(slot)
                raise (NoRoomError if answer.lacks_room else RequestError)(answer.failure)
            size += answer
        return size

    def unload(self, slot: int) -> None:
        # Rank 0 is done with the slot, but another rank may not have launched its last step yet.
        self._ranks.steps.ask(Follower.catch_up)()
        wait_for_others = self._ranks.adapters.ask(FollowerAdapters.unload, slot)
        self._own.unload(slot)
        wait_for_others()
