"""Ranks that hold no model, and so start without torch. As a script, this is their rank 0."""

import os
import sys

from deployments.model.ranks.pipes import answer_until_killed
from deployments.model.ranks.processes import RankProcesses

MODULE = "tests.model.ranks.light_ranks"


class LightRank:
    def __init__(self, rank):
        self.rank = rank
        self.notes = []

    def pid(self):
        return os.getpid()

    def note(self, text):
        self.notes.append(text)

    def read_notes(self):
        return self.rank, self.notes

    def fail_on(self, rank, message):
        if rank == self.rank:
            raise ValueError(message)


def follow(rank, status, steps, adapters):
    callee = LightRank(rank)
    callees = {steps: callee, adapters: callee}
    answer_until_killed(rank, status, callees, lambda error: f"failed: {error}")


def start(size, on_gpus=False):
    return RankProcesses(size, on_gpus, modules=[MODULE])


if __name__ == "__main__":
    print(*start(3).steps.ask(LightRank.pid)(), flush=True)
    sys.stdin.read()
