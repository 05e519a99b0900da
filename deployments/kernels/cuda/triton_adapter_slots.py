"""Adapters' slots, with the table through which Triton's kernels find their matrices."""

from functools import cache

import torch

from deployments.kernels.adapters import Adaptable, matrix_of
from deployments.kernels.batch import Batch
from deployments.kernels.cuda.triton_adapters import (
    CHANGE_FIELDS,
    MOST_RANKS,
    add_adapters,
    fields_of,
    table_entry,
)
from deployments.kernels.cuda.triton_routing import list_members
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.operations import Embed, Logits
from deployments.kernels.reference.adapters import AdapterSlots, AddAdapters, Change


class TritonAdapterSlots(AdapterSlots):
    """A load uses the steps' own stream, so a step that is queued still finds the old adapter."""

    def __init__(
        self, count: int, device: torch.device, dtype: torch.dtype, operations: list[Adaptable]
    ) -> None:
        super().__init__(count, device, dtype)
        self._indices = {operation: index for index, operation in enumerate(operations)}
        shape = (len(operations), count, CHANGE_FIELDS.value)
        self._table = torch.zeros(shape, dtype=torch.int64, device=device)
        self._up_fields: list[torch.Tensor | None] = [None] * count
        self._too_large: set[int] = set()

    def can_capture(self, batch: Batch) -> bool:
        """An adapter whose ranks are too large for the kernels runs on the reference."""
        return self._too_large.isdisjoint(batch.adapters)

    def for_batch(self, batch: DeviceBatch) -> AddAdapters:
        if not self.can_capture(batch.host):
            return super().for_batch(batch)

        @cache
        def rows_by_slot(of_logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
            # Either way the slots are copied, so that their alignment never varies.
            slots = batch.row_adapters
            slots = slots.index_select(0, batch.logit_rows) if of_logits else slots.clone()
            return list_members(slots, self.count, top_k=1)

        def add(operation: Adaptable, source: torch.Tensor, outputs: torch.Tensor) -> None:
            if not len(source):
                return
            linear = matrix_of(operation)
            inputs = linear.outputs if isinstance(operation, Embed) else linear.inputs
            table = self._table[self._indices[operation]]
            members, counts = rows_by_slot(isinstance(operation, Logits))
            add_adapters(source, inputs, outputs, table, members, counts, self.dtype)

        return add

    def _hold(self, slot: int, changes: dict[Adaptable, Change]) -> None:
        fields = [fields_of(up) for change in changes.values() for up in change.ups]
        up_fields = torch.tensor(fields, dtype=torch.int64).to(self.device)
        entries = [[0] * CHANGE_FIELDS.value] * len(self._indices)
        first_up = 0
        for operation, change in changes.items():
            entries[self._indices[operation]] = table_entry(change, up_fields[first_up:])
            first_up += len(change.ups)
        # The table changes before the old matrices are freed, so it never points at free memory.
        self._table[:, slot] = torch.tensor(entries).to(self.device)
        self._up_fields[slot] = up_fields
        self._too_large.discard(slot)
        if any(len(change.down) > MOST_RANKS for change in changes.values()):
            self._too_large.add(slot)
        super()._hold(slot, changes)
