"""A batch as it crosses a pipe. Its size does not grow with the sequences' lengths.

Each rank keeps a copy of the block tables, and a message holds only what they have gained.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.tables import TableChanges, TableTracker


class BatchMessage(NamedTuple):
    """The members after `batch` are the fields of its placements, with an entry for each chunk."""

    batch: Batch
    blocks: TableChanges
    window_blocks: TableChanges
    read_slots: list[int]
    write_slots: list[int]
    snapshots: list[tuple[tuple[int, int], ...]]


class BatchWriter:
    """Every message must reach every reader, in order, even if its batch is never run."""

    def __init__(self) -> None:
        self._blocks = TableTracker()
        self._window_blocks = TableTracker()

    def write(self, batch: Batch) -> BatchMessage:
        placements = batch.placements
        return BatchMessage(
            # Only rank 0 adds the features of images to the embeddings.
            replace(batch, placements=[], image_features=[]),
            self._blocks.update(batch.block_tables(windowed=False)),
            self._window_blocks.update(batch.block_tables(windowed=True)),
            [placement.read_slot for placement in placements],
            [placement.write_slot for placement in placements],
            [placement.snapshots for placement in placements],
        )


class BatchReader:
    def __init__(self) -> None:
        self._blocks = _TableCopies()
        self._window_blocks = _TableCopies()

    def read(self, message: BatchMessage) -> Batch:
        placements = map(
            Placement,
            self._blocks.update(message.blocks),
            self._window_blocks.update(message.window_blocks),
            message.read_slots,
            message.write_slots,
            message.snapshots,
        )
        return replace(message.batch, placements=list(placements))


class _TableCopies:
    """Like the tables that they copy, these stay the same lists and only grow."""

    def __init__(self) -> None:
        self._by_number: dict[int, list[int]] = {}

    def update(self, changes: TableChanges) -> Sequence[list[int]]:
        for number in changes.gone:
            del self._by_number[number]
        for number, _, entries in changes.grown:
            self._by_number.setdefault(number, []).extend(entries)
        return [self._by_number[number] for number in changes.numbers]
