"""Fits the cache to the GPU with the least room, since every rank has the same blocks."""

import torch

from deployments.engine.gpu_memory import GpuMemory
from deployments.model.ranks.follower import Follower
from deployments.model.ranks.processes import RankProcesses


class LeastGpuMemory(GpuMemory):
    """Rank 0's GPU, taken to be no larger than any other rank's.

    A step that fits rank 0 then fits them all, as rank 0 also samples and encodes images.
    """

    def __init__(self, device: torch.device, ranks: RankProcesses, weight_bytes: int) -> None:
        """Every rank must have loaded its part. `weight_bytes` is the size of rank 0's."""
        super().__init__(device, fraction=1)
        self._ranks = ranks
        self._own_weight_bytes = weight_bytes

    def budget(self) -> int:
        rooms = self._ranks.steps.ask(Follower.room_beside_weights)()
        return min(super().budget(), self._own_weight_bytes + min(rooms))
