"""Block tables on a device stay equal to the host's, and a step uploads only what they gained."""

import random

import pytest
import torch

from deployments.kernels import device_batch, device_tables
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, blocks_for
from deployments.kernels.device_batch import PackedIndices
from deployments.kernels.device_tables import DeviceTables

CPU = torch.device("cpu")
NEEDS = CacheNeeds(block_bytes=1, window_block_bytes=1)


def assert_on_device(indices, batch):
    on_device = indices.to(CPU)
    for windowed in (False, True):
        token_slots, starts, blocks = on_device.block_tables(windowed)
        assert token_slots.tolist() == batch.token_slots(windowed)
        for start, table in zip(starts.tolist(), batch.block_tables(windowed), strict=True):
            assert blocks[start : start + len(table)].tolist() == table


def test_tables_survive_moves_a_full_tensor_and_steps_that_never_run(monkeypatch):
    monkeypatch.setattr(device_tables, "CAPACITY", 500)
    rng = random.Random(0)
    tables = DeviceTables(CPU)
    lengths = {}
    placements = {}
    fitted = set()
    for step in range(400):
        if rng.random() < 0.2:
            lengths[step] = 0
            placements[step] = Placement([], [])
        lengths = {key: length for key, length in lengths.items() if rng.random() > 0.04}
        batch = Batch()
        for key in rng.sample(list(lengths), len(lengths)):
            rows = rng.choice([1, 1, 40])
            for table in placements[key][:2]:
                table += rng.sample(range(999), blocks_for(lengths[key] + rows) - len(table))
            batch.add([0] * rows, lengths[key], placements[key], range(0))
            lengths[key] += rows
        if not lengths:
            continue
        indices = PackedIndices(batch, NEEDS, tables)
        fitted.add(indices.lasting_blocks is tables.blocks)
        if rng.random() < 0.8:
            assert_on_device(indices, batch)
    assert fitted == {True, False}


def decode_step(placement):
    batch = Batch()
    batch.add([0], len(placement.blocks) * BLOCK_TOKENS - 1, placement, range(0))
    return batch


def test_what_a_step_uploads_does_not_grow_with_the_context(monkeypatch):
    uploads = []

    def staged(values, device):
        uploads.append(values.numel())
        return values

    monkeypatch.setattr(device_tables, "staged", staged)
    monkeypatch.setattr(device_batch, "staged", staged)
    by_length = []
    for length in (2, 5000):
        tables = DeviceTables(CPU)
        placement = Placement([1] * length, [2] * length)
        PackedIndices(decode_step(placement), NEEDS, tables)
        uploads.clear()
        placement.blocks.append(3)
        placement.window_blocks.append(4)
        batch = decode_step(placement)
        assert_on_device(PackedIndices(batch, NEEDS, tables), batch)
        by_length.append(list(uploads))
    assert by_length[0] == by_length[1]
    assert by_length[0][0] == 4  # A place and a value for each of the two entries.


def test_entries_whose_upload_failed_are_uploaded_with_the_next_step(monkeypatch):
    tables = DeviceTables(CPU)
    tables.blocks.zero_()
    batch = decode_step(Placement([7, 8], [9, 6]))
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(device_tables, "staged", lambda values, device: 1 / 0)
        PackedIndices(batch, NEEDS, tables)
    assert_on_device(PackedIndices(batch, NEEDS, tables), batch)
