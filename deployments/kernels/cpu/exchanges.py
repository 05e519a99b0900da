"""Runs the collectives of a step, when the C++ kernels call back for them."""

import ctypes
from functools import partial
from typing import Any

import torch

from deployments.kernels.cpu import abi
from deployments.kernels.operations import JoinRanks, SumRanks

Collective = SumRanks | JoinRanks


class Exchanges:
    """Owns the functions that the `Exchange`s of src/operations.h point to."""

    def __init__(self) -> None:
        self._calls: list[Any] = []
        self._failures: list[BaseException] = []

    def call_for(self, operation: Collective) -> Any:
        self._calls.append(abi.ExchangeCall(partial(_call, operation, self._failures)))
        return self._calls[-1]

    def raise_failure(self) -> None:
        """Raises the error of the collective that has ended a step, if one has."""
        if self._failures:
            raise self._failures.pop() from None


def _call(operation: Collective, failures: list[BaseException], address: int, rows: int) -> bool:
    try:
        _exchange(operation, address, rows)
    except BaseException as error:  # ctypes would only print it, and let the step go on.
        failures.append(error)
        return False
    return True


def _exchange(operation: Collective, address: int, rows: int) -> None:
    memory = (ctypes.c_float * (rows * operation.width)).from_address(address)
    floats = torch.frombuffer(memory, dtype=torch.float32)
    source = floats[: rows * operation.source.width].view(rows, -1)
    by_rank = operation.group.all_gather(source)
    if isinstance(operation, JoinRanks):
        floats.view(rows, len(by_rank), -1).copy_(by_rank.transpose(0, 1))
        return
    # An all-reduce adds the ranks in an order that depends on a row's place in the batch.
    torch.add(by_rank[0], by_rank[1], out=source)
    for other in by_rank[2:]:
        source += other
