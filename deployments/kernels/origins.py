"""Remembers which modules of a checkpoint a matrix was made from."""

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True, eq=False)
class Origin:
    """The module of the checkpoint that some neighbouring outputs of a `Linear` come from.

    An adapter names modules, and this is how it finds them after merging and reordering.
    """

    module: str
    module_outputs: int
    rows: torch.Tensor
    """For each of these outputs, its row in the module's matrix."""
    start: int = 0
    """The first of these outputs."""
    columns: torch.Tensor | None = None
    """For each input, its column in the module's matrix. None if the layer has them all."""

    def among(self, indices: torch.Tensor) -> list["Origin"]:
        """Where these outputs lie once `Linear.rows` has picked those with the given indices."""
        is_inside = (indices >= self.start) & (indices < self.start + len(self.rows))
        _, run_lengths = is_inside.unique_consecutive(return_counts=True)
        origins = []
        start = 0
        for run in indices.split(run_lengths.tolist()):
            if is_inside[start]:
                origins.append(replace(self, rows=self.rows[run - self.start], start=start))
            start += len(run)
        return origins
