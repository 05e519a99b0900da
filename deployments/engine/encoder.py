"""Runs a model that reads each input once, batching inputs of similar length from all requests."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from itertools import islice
from typing import NamedTuple

import torch

from deployments.contracts.requests import Tenant
from deployments.engine.cores import CoreShare
from deployments.engine.fair_queue import FairQueue

Forward = Callable[[dict[str, torch.Tensor]], torch.Tensor]
"""Maps a padded batch to a row for each input."""

EncoderInput = tuple[list[int], list[int]]
"""An input's token ids, and the type id of each token."""

# To fill a batch, this many waiting inputs are considered from the request whose turn it is, and as
# many again from all other requests.
_LOOKAHEAD = 1024
MOST_BATCH_INPUTS = 2 * _LOOKAHEAD
# A batch's shortest input must be at least this fraction of its longest. With shorter inputs the
# padding would cost more than batching gains.
_LEAST_FILL = 0.8
CPU_FREE_PADDING = 32
"""On a CPU, starting one more batch costs about as much as computing this many tokens."""
# While another worker computes, a worker waits this long for enough inputs to fill a batch.
_GATHERING_S = 0.02


class _Request:
    """The inputs of one call to `submit`, and the rows that have been computed for them."""

    def __init__(self, tenant: Tenant, inputs: list[EncoderInput]) -> None:
        self.tenant = tenant
        self.waiting = dict(enumerate(inputs))
        """The inputs that no batch has taken yet, by their index in the request."""
        self.result: Future[torch.Tensor] = Future()
        self._size = len(inputs)
        self._rows: dict[int, torch.Tensor] = {}

    @property
    def needs_a_turn(self) -> bool:
        """False once every input is in a batch, or the request is cancelled or has failed."""
        return bool(self.waiting) and not self.result.done()

    def deliver(self, index: int, row: torch.Tensor | Exception) -> None:
        """Takes the outcome for one input. An error fails the whole request."""
        # InvalidStateError means that the request was cancelled, or has failed already.
        with contextlib.suppress(InvalidStateError):
            if isinstance(row, Exception):
                self.result.set_exception(row)
                return
            self._rows[index] = row
            if len(self._rows) == self._size:
                self.result.set_result(torch.stack([self._rows[at] for at in range(self._size)]))


class _BatchEntry(NamedTuple):
    """One input, and the place in a request where its row belongs."""

    request: _Request
    position: int
    token_ids: list[int]
    type_ids: list[int]


class EncoderEngine:
    """Computes batches in worker threads. Tenants take turns by the tokens computed for them."""

    def __init__(
        self,
        forward: Forward,
        pad_id: int,
        batch_tokens: int,
        workers: int,
        cores: CoreShare | None = None,
        free_padding: int = CPU_FREE_PADDING,
    ) -> None:
        """`batch_tokens` bounds a batch, padding included. Each worker computes its own batches.

        A batch may mix any lengths while it has at most `free_padding` tokens of padding.

        When another process keeps a core busy, two workers with half the cores each lose less
        speed than one worker with all of them.
        """
        self.on_batch: Callable[[int], None] = lambda inputs: None
        """Called with the number of inputs in each batch."""
        self._forward = forward
        self._pad_id = pad_id
        self._batch_tokens = batch_tokens
        self._free_padding = free_padding
        self._cores = cores
        self._busy_workers = 0
        self._requests: FairQueue[_Request] = FairQueue()
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._run, name="encoder", daemon=True) for _ in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def submit(self, tenant: Tenant, inputs: list[EncoderInput]) -> "Future[torch.Tensor]":
        """The future receives a row for each input. Cancelling it drops the inputs not yet run."""
        request = _Request(tenant, inputs)
        with self._changed:
            self._requests.push(tenant, request)
            self._changed.notify_all()
        return request.result

    def _run(self) -> None:
        while True:
            batch = self._wait_for_batch()
            rows: list[torch.Tensor] | list[Exception]
            try:
                rows = list(self._compute(batch))
            except Exception as error:
                rows = [error] * len(batch)
            with self._changed:
                self._busy_workers -= 1
                self._changed.notify_all()
                for at, entry in enumerate(batch):
                    entry.request.deliver(entry.position, rows[at])

    def _wait_for_batch(self) -> list[_BatchEntry]:
        with self._changed:
            self._changed.wait_for(self._has_gathered, _GATHERING_S)
            while True:
                if self._requests and self._claim_core():
                    batch = self._take_batch()
                    if batch:
                        self._busy_workers += 1
                        return batch
                if self._cores and not self._busy_workers:
                    self._cores.release()
                self._changed.wait()

    def _has_gathered(self) -> bool:
        """Whether waiting for more inputs would gain nothing.

        Each batch reads all the weights, so few large batches cost less than many small ones. The
        callers of the last batch are about to send more, and need the idle core to do so.
        """
        if not self._busy_workers:
            return True
        waiting = islice(_waiting_inputs(self._requests), _LOOKAHEAD)
        return 2 * sum(len(entry.token_ids) for entry in waiting) >= self._batch_tokens

    def _claim_core(self) -> bool:
        """Gives the calling worker its part of the replica's cores. False if none is free."""
        if self._cores is None:
            return True
        cores = self._cores.claim()
        threads = max(1, cores // len(self._threads))
        # Setting the count, even to what it is, makes torch forget its prepared matrix products.
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return self._busy_workers < cores

    def _take_batch(self) -> list[_BatchEntry]:
        """The next input of the request whose turn it is, and the inputs nearest it in length."""
        request = self._requests.pop()
        while request and not request.needs_a_turn:
            request = self._requests.pop()
        if request is None:
            return []
        # Inputs of low priority would make a live request's batch take longer.
        is_low = request.tenant.is_low_priority
        peers = (each for each in self._requests if each.tenant.is_low_priority == is_low)
        candidates = [
            *islice(_waiting_inputs([request]), _LOOKAHEAD),
            *islice(_waiting_inputs(peers), _LOOKAHEAD),
        ]
        length = len(candidates[0].token_ids)
        candidates.sort(key=lambda entry: abs(len(entry.token_ids) - length))
        batch = self._fill_batch(candidates)
        for entry in batch:
            del entry.request.waiting[entry.position]
        if request.waiting:
            self._requests.push(request.tenant, request)
        for entry in batch:
            self._requests.charge(entry.request.tenant, len(entry.token_ids))
        return batch

    def _fill_batch(self, candidates: list[_BatchEntry]) -> list[_BatchEntry]:
        """Takes candidates in order until the batch is full or would be too much padding."""
        batch = candidates[:1]
        tokens = shortest = longest = len(batch[0].token_ids)
        for entry in candidates[1:]:
            tokens += len(entry.token_ids)
            shortest = min(shortest, len(entry.token_ids))
            longest = max(longest, len(entry.token_ids))
            padded_tokens = longest * (len(batch) + 1)
            is_uneven = shortest < _LEAST_FILL * longest
            is_wasteful = is_uneven and padded_tokens - tokens > self._free_padding
            if padded_tokens > self._batch_tokens or is_wasteful:
                break
            batch.append(entry)
        return batch

    @torch.inference_mode()
    def _compute(self, batch: list[_BatchEntry]) -> torch.Tensor:
        self.on_batch(len(batch))
        width = max(len(entry.token_ids) for entry in batch)

        def padded(rows: list[list[int]], value: int) -> torch.Tensor:
            return torch.tensor([row + [value] * (width - len(row)) for row in rows])

        tensors = {
            "input_ids": padded([entry.token_ids for entry in batch], self._pad_id),
            "token_type_ids": padded([entry.type_ids for entry in batch], 0),
            "attention_mask": padded([[1] * len(entry.token_ids) for entry in batch], 0),
        }
        return self._forward(tensors).float().cpu()


def _waiting_inputs(requests: Iterable[_Request]) -> Iterator[_BatchEntry]:
    for request in requests:
        if request.needs_a_turn:
            for position, (token_ids, type_ids) in request.waiting.items():
                yield _BatchEntry(request, position, token_ids, type_ids)
