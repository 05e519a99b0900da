"""Runs a model that reads each input once, batching inputs of similar length from all requests."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from itertools import islice

import torch

from deployments.contracts.requests import Tenant
from deployments.engine.cores import CoreShare

Forward = Callable[[dict[str, torch.Tensor]], torch.Tensor]
"""From a padded batch to a row for each input."""

_LOOKAHEAD = 1024
# A batch takes inputs down to this share of its longest, or more padding would cost more than batching gains.
_LEAST_FILL = 0.8


@dataclass(eq=False)
class _Job:
    rows: list[torch.Tensor | None]
    done: "Future[torch.Tensor]" = field(default_factory=Future)
    finished: int = 0


@dataclass(eq=False)
class _Input:
    job: _Job
    index: int
    token_ids: list[int]
    type_ids: list[int]
    taken: bool = False


class EncoderEngine:
    def __init__(
        self,
        forward: Forward,
        pad_id: int,
        batch_tokens: int,
        workers: int,
        cores: CoreShare | None = None,
    ) -> None:
        """Two workers with half the cores each lose less to a busy neighbour than one with all."""
        self.on_batch: Callable[[int], None] = lambda inputs: None
        self._forward, self._pad_id, self._batch_tokens = forward, pad_id, batch_tokens
        self._cores, self._working = cores, 0
        self._queues: dict[Tenant, deque[_Input]] = {}
        self._served: dict[Tenant, float] = {}
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._run, name="encoder", daemon=True) for _ in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def submit(
        self, tenant: Tenant, inputs: list[tuple[list[int], list[int]]]
    ) -> "Future[torch.Tensor]":
        """Takes token and type ids. Cancelling the future drops what has not run."""
        job = _Job([None] * len(inputs))
        with self._changed:
            self._served.setdefault(tenant, min(self._served.values(), default=0))
            self._queues.setdefault(tenant, deque()).extend(
                _Input(job, at, *ids) for at, ids in enumerate(inputs)
            )
            self._changed.notify_all()
        return job.done

    def _run(self) -> None:
        while True:
            with self._changed:
                while not (batch := self._take() if self._has_a_core() else []):
                    if self._cores and not self._working:
                        self._cores.release()
                    self._changed.wait()
                self._working += 1
            try:
                rows: torch.Tensor | Exception = self._compute(batch)
            except Exception as error:
                rows = error
            with self._changed:
                self._working -= 1
                self._changed.notify_all()
                for at, each in enumerate(batch):
                    _deliver(each, rows if isinstance(rows, Exception) else rows[at])

    def _has_a_core(self) -> bool:
        """Also gives the calling worker its part of the replica's share."""
        if self._cores is None or not self._queues:
            return True
        threads = self._cores.claim()
        torch.set_num_threads(max(1, threads // len(self._threads)))
        return self._working < threads

    def _take(self) -> list[_Input]:
        """The least served tenant's oldest input, and those nearest to it in length."""
        for tenant, queue in list(self._queues.items()):
            while queue and (queue[0].taken or queue[0].job.done.done()):
                queue.popleft()
            if not queue:
                del self._queues[tenant], self._served[tenant]
        if not self._queues:
            return []
        shortest = longest = anchor = len(
            self._queues[min(self._served, key=self._served.__getitem__)][0].token_ids
        )
        waiting = [
            (tenant, each)
            for tenant in sorted(self._queues, key=self._served.__getitem__)
            for each in islice(self._queues[tenant], _LOOKAHEAD)
            if not each.taken and not each.job.done.cancelled()
        ]
        batch: list[_Input] = []
        for tenant, each in sorted(waiting, key=lambda pair: abs(len(pair[1].token_ids) - anchor)):
            shortest, longest = (
                min(shortest, len(each.token_ids)),
                max(longest, len(each.token_ids)),
            )
            padded = longest * (len(batch) + 1)
            if batch and (
                padded > self._batch_tokens
                or (shortest < _LEAST_FILL * longest and padded > self._batch_tokens / 4)
            ):
                break
            each.taken = True
            self._served[tenant] += len(each.token_ids) / tenant.weight
            batch.append(each)
        return batch

    @torch.inference_mode()
    def _compute(self, batch: list[_Input]) -> torch.Tensor:
        self.on_batch(len(batch))
        width = max(len(each.token_ids) for each in batch)

        def padded(rows: list[list[int]], value: int) -> torch.Tensor:
            return torch.tensor([row + [value] * (width - len(row)) for row in rows])

        tensors = {
            "input_ids": padded([each.token_ids for each in batch], self._pad_id),
            "token_type_ids": padded([each.type_ids for each in batch], 0),
            "attention_mask": padded([[1] * len(each.token_ids) for each in batch], 0),
        }
        return self._forward(tensors).float().cpu()


def _deliver(each: _Input, row: torch.Tensor | Exception) -> None:
    job = each.job
    with contextlib.suppress(InvalidStateError):  # it was cancelled, or has failed already
        if isinstance(row, Exception):
            job.done.set_exception(row)
            return
        job.rows[each.index], job.finished = row, job.finished + 1
        if job.finished == len(job.rows):
            job.done.set_result(torch.stack([row for row in job.rows if row is not None]))
