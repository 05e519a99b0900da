"""Gathers a few of each sequence's tokens into one output, when steps are large and quick.

Making text costs the host several times as much for a single token as for each token of a run, and
a busy replica sends its streams only a few events a second anyway.
"""

import time

# With this many sequences every step has outputs, with twice as many every second step, and so on.
_SEQUENCES_FOR_EACH_STEP = 16
# A reply can run this many tokens past a stop string. They are dropped, and never billed.
_MOST_STEPS = 16
_LONGEST_WAIT_S = 0.2
# A CPU makes text between steps, which counts only if steps are quick. Slower ones gather nothing.
# These waits are under half of the pause that a replica with as many streams makes between chunks.
_WAIT_PER_SEQUENCE_ON_CPU_S = 0.0005
_LONGEST_WAIT_ON_CPU_S = 0.06


class Gathering:
    """Says in which steps the sequences that allow it are given their outputs."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._steps = 0
        self._last_outputs_at = 0.0

    def outputs_are_due(self, sequences: int) -> bool:
        """Call this whenever tokens have been drawn, with the number of running sequences."""
        self._steps += 1
        now = time.monotonic()
        wanted_steps = min(sequences / _SEQUENCES_FOR_EACH_STEP, _MOST_STEPS)
        may_wait = now - self._last_outputs_at < self._longest_wait_s(sequences)
        if self._steps < wanted_steps and may_wait:
            return False
        self._steps = 0
        self._last_outputs_at = now
        return True

    def _longest_wait_s(self, sequences: int) -> float:
        if self._on_gpu:
            return _LONGEST_WAIT_S
        return min(sequences * _WAIT_PER_SEQUENCE_ON_CPU_S, _LONGEST_WAIT_ON_CPU_S)
