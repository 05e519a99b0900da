"""Passes the engine's outputs to their listeners, which turn them into text."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

from deployments.engine.output import Output, describe_error
from deployments.engine.sequence import Sequence

logger = logging.getLogger(__name__)
# Waiting for masks is free while the device runs the forward pass. So the engine waits for most of
# the time that the last step took, within these bounds. A later mask costs its own sequence a step.
_SHARE_OF_STEP_FOR_MASKS = 0.7
_SHORTEST_MASK_WAIT_S = 0.002
_LONGEST_MASK_WAIT_S = 0.03
# The engine waits for the listeners once they are this many steps' outputs behind.
_MOST_UNDELIVERED_STEPS = 16


class Listener(Protocol):
    """Receives one sequence's outputs, in order."""

    def __call__(self, output: Output, /) -> bool:
        """Returns True to end the sequence."""


class Delivery:
    """Calls the listeners on the engine's thread.

    That suits a CPU, where another thread would only take a core from the kernels.
    """

    def __init__(self, end: Callable[[Sequence], None]) -> None:
        """`end` asks the engine to remove a sequence that its listener has ended."""
        self.listeners: dict[Sequence, Listener] = {}
        self._end = end

    def deliver(self, outputs: list[Output]) -> None:
        self._call_listeners(outputs)

    def close(self) -> None:
        """Returns once every output has been delivered."""

    def _call_listeners(self, outputs: list[Output]) -> None:
        """A listener that raises fails only its own sequence."""
        for output in outputs:
            sequence = output.sequence
            listener = self.listeners.get(sequence)
            if listener is None:  # The sequence was ended while its step was running.
                continue
            try:
                ended = listener(output)
            except Exception as error:
                logger.exception("A request's output could not be processed")
                ended = True
                listener(Output(sequence, error=describe_error(error)))
            if output.finish_reason or output.error:
                self.listeners.pop(sequence, None)
            elif ended:
                self.listeners.pop(sequence, None)
                self._end(sequence)
            else:
                sequence.awaits_mask = False


class BackgroundDelivery(Delivery):
    """Calls the listeners on other threads, so that text never delays a GPU's next launch.

    Sequences that follow a grammar have a thread of their own. Their next tokens wait for it, and
    one mask can take as long as many steps.
    """

    def __init__(self, end: Callable[[Sequence], None], running: list[Sequence]) -> None:
        """`running` is the scheduler's own list."""
        super().__init__(end)
        self._running = running
        self._text_thread = ThreadPoolExecutor(1, "text")
        self._grammar_thread = ThreadPoolExecutor(1, "grammar")
        self._undelivered: deque[Future[None]] = deque()
        self._masks: deque[Future[None]] = deque()
        self._last_step_at = time.monotonic()

    def deliver(self, outputs: list[Output]) -> None:
        now = time.monotonic()
        free_s = _SHARE_OF_STEP_FOR_MASKS * (now - self._last_step_at)
        self._last_step_at = now
        _drop_finished(self._masks)
        _drop_finished(self._undelivered)
        masks_are_behind = bool(self._masks)
        with_grammar = [output for output in outputs if output.sequence.follows_grammar]
        if with_grammar:
            outputs = [output for output in outputs if not output.sequence.follows_grammar]
            for output in with_grammar:
                output.sequence.awaits_mask = True
            self._masks.append(self._grammar_thread.submit(self._call_listeners, with_grammar))
        # Waiting for masks that are behind already would only slow the other sequences down.
        slows_others = masks_are_behind and not all(each.follows_grammar for each in self._running)
        if self._masks and not slows_others:
            wait([self._masks[-1]], min(max(free_s, _SHORTEST_MASK_WAIT_S), _LONGEST_MASK_WAIT_S))

        if outputs:
            self._undelivered.append(self._text_thread.submit(self._call_listeners, outputs))
        if len(self._undelivered) > _MOST_UNDELIVERED_STEPS:
            wait([self._undelivered[0]])

    def close(self) -> None:
        self._text_thread.shutdown()
        self._grammar_thread.shutdown()


def _drop_finished(futures: deque[Future[None]]) -> None:
    """Raises the error of a delivery that failed, which ends the engine's thread."""
    while futures and futures[0].done():
        futures.popleft().result()
