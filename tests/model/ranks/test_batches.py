import pickle
from dataclasses import replace

import torch
from hypothesis import given
from hypothesis import strategies as st

from deployments.kernels.batch import Batch, OwnState, Placement
from deployments.model.ranks.batches import BatchReader, BatchWriter

SEQUENCES = 5
# For each sequence in a step: the blocks that its table gains, and whether it starts anew.
CHANGES = st.tuples(st.lists(st.integers(0, 99), max_size=3), st.booleans())
STEPS = st.lists(st.dictionaries(st.integers(0, SEQUENCES - 1), CHANGES), max_size=8)


def batch_of(placements):
    batch = Batch()
    for number, placement in enumerate(placements):
        batch.add([number, 7], 3 * number, placement, range(3 * number, 3 * number + 1), number - 1)
    return batch


def across_a_pipe(writer, reader, batch):
    return reader.read(pickle.loads(pickle.dumps(writer.write(batch))))


@given(STEPS)
def test_a_rank_gets_each_batch_as_sequences_come_grow_and_go(steps):
    writer = BatchWriter()
    reader = BatchReader()
    tables = {number: ([], []) for number in range(SEQUENCES)}
    copies = {}
    for step in steps:
        placements = []
        for number, (gained, starts_anew) in step.items():
            if starts_anew:
                tables[number] = ([], [])
                copies.pop(number, None)
            blocks, window_blocks = tables[number]
            blocks += gained
            window_blocks += gained[1:]
            placements.append(Placement(blocks, window_blocks, number, number + 1, ((2, number),)))
        batch = batch_of(placements)
        received = across_a_pipe(writer, reader, batch)
        assert received == batch

        # A GPU's own copy of the tables relies on their staying the same lists.
        previous = copies
        copies = dict(zip(step, received.block_tables(windowed=False), strict=True))
        assert all(previous.get(number, copy) is copy for number, copy in copies.items())


def test_a_message_does_not_grow_with_the_context():
    def second_message(blocks):
        writer = BatchWriter()
        placements = [Placement([1000] * blocks) for _ in range(8)]
        writer.write(batch_of(placements))
        placements[3].blocks.append(1001)
        return pickle.dumps(writer.write(batch_of(placements)))

    assert len(second_message(blocks=300)) == len(second_message(blocks=8000))


def test_images_cross_without_their_features():
    batch = batch_of([Placement([4], [5], own_state=OwnState(media=lambda: {}))])
    batch = replace(batch, image_rows=[1], sees_up_to={0: 1}, rotary_axes={1: [1, 2, 3]})
    batch.image_features.append(torch.ones(1, 8))
    received = across_a_pipe(BatchWriter(), BatchReader(), batch)
    assert received == replace(batch, image_features=[], placements=[Placement([4], [5])])
    assert len(batch.image_features) == 1
