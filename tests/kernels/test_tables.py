"""A copy that follows a tracker's changes stays equal to the tables, and gets each entry once."""

import random

from deployments.kernels.tables import Growth, TableTracker


def test_a_copy_follows_tables_that_come_grow_move_and_go():
    rng = random.Random(0)
    tracker = TableTracker()
    copies = {}
    running = []
    for _ in range(500):
        running = [table for table in running if rng.random() > 0.05]
        if rng.random() < 0.4:
            running.append(rng.sample(range(100), rng.randrange(3)))
        for table in running:
            table += rng.sample(range(100), rng.choice([0, 0, 1, 2]))
        shown = running + running[: rng.choice([0, 0, 1])]
        if rng.random() < 0.2:
            shown = rng.sample(shown, len(shown) // 2)

        numbers, gone, grown = tracker.update(shown)
        for number in gone:
            del copies[number]
        for number, start, entries in grown:
            assert len(copies.setdefault(number, [])) == start
            copies[number] += entries
        assert [copies[number] for number in numbers] == shown
        assert set(copies) == set(numbers)
        assert all(number < 30 for number in numbers)


def test_only_what_was_appended_is_reported():
    tracker = TableTracker()
    first = [4, 5]
    second = [4, 5]
    assert tracker.update([first, second]) == ([0, 1], [], [(0, 0, [4, 5]), (1, 0, [4, 5])])
    second.append(9)
    assert tracker.update([second, first]) == ([1, 0], [], [Growth(1, 2, [9])])
    assert tracker.update([second]) == ([1], [0], [])
