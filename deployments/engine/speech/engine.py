"""Shares the device between Whisper's encoder and its decoder, for the windows of all requests.

A step of the decoder is bound by reading its weights, so all windows share one batch. The encoder
is bound by arithmetic and gains nothing from a batch, so it takes one window at a time.
"""

import threading
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from deployments.engine.cores import CoreShare
from deployments.engine.fair_queue import FairQueue
from deployments.engine.speech.batch import DecoderBatch
from deployments.engine.speech.network import WhisperNetwork
from deployments.engine.speech.tokens import SpeechTokens
from deployments.engine.speech.window import Window

_CPU_WORKERS = 2

_Task = Callable[[], None]


class SpeechEngine:
    """Workers take tasks: encoding a window, or a step. Tenants take turns by windows.

    On a CPU, a lone task gets all the cores. Two run side by side on half of them each, which
    leaves no core idle during the parts that only one can do.
    """

    def __init__(
        self, network: WhisperNetwork, tokens: SpeechTokens, cores: CoreShare | None = None
    ) -> None:
        """Without `cores`, as on a GPU, one task runs at a time."""
        self.on_batch: Callable[[int], None] = lambda windows: None
        """Called with the number of windows in each step."""
        self.window_samples = network.window_samples
        self._network = network
        self._batch = DecoderBatch(network, tokens)
        self._cores = cores
        self._busy_cores = 0
        self._free_slots = network.slots
        """A window has its slot from when its encoding begins."""
        self._waiting: FairQueue[Window] = FairQueue()
        self._encoded: list[tuple[Window, Tensor]] = []
        """The windows that join the batch before its next step."""
        self._is_stepping = False
        self._changed = threading.Condition()
        self._workers = [
            threading.Thread(target=self._work, name="speech", daemon=True)
            for _ in range(_CPU_WORKERS if cores else 1)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def alive(self) -> bool:
        return all(worker.is_alive() for worker in self._workers)

    def submit(self, window: Window) -> None:
        with self._changed:
            self._waiting.push(window.tenant, window)
            self._changed.notify()

    @torch.inference_mode()
    def _work(self) -> None:
        threads = 0
        while True:
            # Under one hold of the lock, so that a run of steps stays on its thread.
            with self._changed:
                self._busy_cores -= threads
                task, threads = self._wait_for_task()
                self._busy_cores += threads
            # Setting the count, even to what it is, makes torch forget its prepared products.
            if self._cores and threads != torch.get_num_threads():
                torch.set_num_threads(threads)
            task()

    def _wait_for_task(self) -> tuple[_Task, int]:
        """Returns a task, and how many cores it may use."""
        while True:
            if self._has_task():
                cores = self._cores.claim() if self._cores else 1
                free_cores = cores - self._busy_cores
                if free_cores > 0 and (task := self._take_task()):
                    if self._busy_cores or free_cores == 1 or not self._has_task():
                        return task, free_cores
                    self._changed.notify()
                    return task, free_cores // 2
            if self._cores and not self._busy_cores:
                self._cores.release()
            self._changed.wait()

    def _has_task(self) -> bool:
        return self._can_step() or bool(self._waiting and self._free_slots)

    def _can_step(self) -> bool:
        return not self._is_stepping and bool(self._encoded or len(self._batch))

    def _take_task(self) -> _Task | None:
        """Encoding comes first, as it fills the batch. A step follows each, so that all move on."""
        is_step_due = self._encoded and self._can_step()
        if not is_step_due and (window := self._take_window()):
            return partial(self._encode, window)
        if not self._can_step():
            return None
        self._is_stepping = True
        newcomers = self._encoded
        self._encoded = []
        return partial(self._step, newcomers)

    def _take_window(self) -> Window | None:
        while self._free_slots and (window := self._waiting.pop()):
            if not window.is_over:
                self._waiting.charge(window.tenant, 1)
                self._free_slots -= 1
                return window
        return None

    def _encode(self, window: Window) -> None:
        try:
            audio_states = self._network.encode(window.samples)
        except Exception as error:
            window.fail(error)
            with self._changed:
                self._free_slots += 1
        else:
            with self._changed:
                self._encoded.append((window, audio_states))

    def _step(self, newcomers: list[tuple[Window, Tensor]]) -> None:
        slots_held = len(self._batch) + len(newcomers)
        for window, audio_states in newcomers:
            self._batch.add(window, audio_states)
        if size := self._batch.step():
            self.on_batch(size)
        with self._changed:
            self._free_slots += slots_held - len(self._batch)
            self._is_stepping = False
