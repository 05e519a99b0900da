"""Which ways of being silent count as frozen."""

import itertools
from unittest import mock

import pytest

from deployments.watchdog.processes import Stat
from deployments.watchdog.silence import ENDLESS_TURN_CPU_S, FROZEN_TICKS, TICK_S, Silence

ENDLESS_TURN_TICKS = round(ENDLESS_TURN_CPU_S / TICK_S)
AN_HOUR = round(3600 / TICK_S)


def silent(state, cpu_s_a_tick, is_asleep):
    """Yields the silence after each tick that counts."""
    silence = Silence(mock.Mock(is_asleep=lambda: is_asleep))
    silence.record(Stat(state, 100, 0))
    for tick in itertools.count(1):
        silence.record(Stat(state, 100 + tick * cpu_s_a_tick, 0))
        yield silence


@pytest.mark.parametrize(
    ("state", "cpu_s_a_tick", "is_asleep", "ticks", "cause"),
    [
        ("T", 0, False, FROZEN_TICKS, "a signal"),
        ("S", 0, True, FROZEN_TICKS, "blocked"),
        ("S", 0.02, True, FROZEN_TICKS, "blocked"),
        ("S", TICK_S, False, ENDLESS_TURN_TICKS, "computation"),
        # Its threads pass the GIL around, so a look may find each of them asleep.
        ("S", TICK_S, True, ENDLESS_TURN_TICKS, "computation"),
        ("S", 64 * TICK_S, False, ENDLESS_TURN_TICKS, "computation"),
    ],
)
def test_a_freeze_is_suspected_first_and_then_named(state, cpu_s_a_tick, is_asleep, ticks, cause):
    silences = silent(state, cpu_s_a_tick, is_asleep)
    for silence in itertools.islice(silences, ticks - 1):
        assert silence.freeze is None
    assert silence.is_suspect
    assert cause in next(silences).freeze


@pytest.mark.parametrize("state", ["R", "D", "t", "S"])
def test_a_process_with_a_thread_that_waits_for_a_cpu_the_disk_or_a_debugger_is_left_alone(state):
    for silence in itertools.islice(silent(state, 0.001, is_asleep=False), AN_HOUR):
        assert (silence.is_suspect, silence.freeze) == (False, None)
