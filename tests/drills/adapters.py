"""Throughput on `batch` with eight adapters against the base's: `scripts/drill adapters [ROUNDS]`.

Each adapter has rank 16 on all seven matrices of every layer. There are eight in bfloat16, and
eight in float32, which is what PEFT saves unless it is told otherwise.
"""

import itertools
import statistics
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from deployments.cli.measure import Target, measure
from deployments.cli.workloads import WORKLOADS
from tests.drills.stage import stage
from tests.support import models
from tests.support.adapters import save_adapter
from tests.support.server import bearer

BAR = 0.8
ADAPTERS = 8
DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}


@dataclass(frozen=True)
class TakingTurns(Target):
    """Sends each request to the next of several models."""

    names: itertools.cycle = field(kw_only=True)

    def request(self, prompt, is_edit):
        url, body = super().request(prompt, is_edit)
        return url, body | {"model": next(self.names)}


def tokens_per_s(server, names, workload):
    target = TakingTurns(
        f"{server.url}/v1", bearer(server.key), "smol", names=itertools.cycle(names)
    )
    return measure(target, workload)["tokens_per_s"]


def save_adapters(folder):
    """Returns the adapters' names by their type."""
    names = {kind: [f"{kind}-{index}" for index in range(ADAPTERS)] for kind in DTYPES}
    for kind, dtype in DTYPES.items():
        for seed, name in enumerate(names[kind]):
            # Weak adapters leave the text sensible, so that speculation gains no more than before.
            save_adapter(models.SMOL, folder / name, seed, r=16, dtype=dtype, strength=0.01)
    return names


def main(folder, rounds):
    groups = save_adapters(folder)
    names = [name for group in groups.values() for name in group]
    adapters = [{"name": name, "source": str(folder / name)} for name in names]
    groups = {"base": ["smol"]} | groups
    speeds = {kind: [] for kind in groups}
    batch = WORKLOADS["batch"]
    with stage(model={"adapters": adapters}) as server:
        tokens_per_s(server, names, replace(batch, requests=len(names), output_tokens=4))
        for _, (kind, group) in itertools.product(range(rounds), groups.items()):
            speeds[kind].append(tokens_per_s(server, group, batch))
            print(f"{kind}: {speeds[kind][-1]} tokens/s", flush=True)
    base = statistics.median(speeds["base"])
    ratios = {kind: statistics.median(speeds[kind]) / base for kind in DTYPES}
    for kind, ratio in ratios.items():
        print(f"Eight adapters in {kind} give {ratio:.2f} of the base's throughput")
    if min(ratios.values()) < BAR:
        sys.exit("The drill failed.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), rounds=int(sys.argv[1]) if sys.argv[1:] else 3)
