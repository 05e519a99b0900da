"""Copies between host and device that do not wait for the device's queued work."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Integers = NDArray[np.int32]


def integers(values: Sequence[int]) -> Integers:
    """A read-only array. `struct` reads a list twice as fast as NumPy does."""
    return np.frombuffer(struct.pack(f"{len(values)}i", *values), np.int32)


def staged(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Pins values that are bound for a GPU, as a copy from unpinned memory waits for the device.

    torch does not hand pinned memory out again until the copies that read it have run.
    """
    return values.pin_memory() if device.type == "cuda" else values


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    return staged(values, device).to(device, non_blocking=True)


def upload(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return to_device(torch.tensor(values, dtype=dtype), device)


class Download:
    """Starts copying a tensor to the host. `result` waits for it."""

    def __init__(self, values: torch.Tensor) -> None:
        self._values = values.to("cpu", non_blocking=True)
        self._done = (
            torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None
        )

    def result(self) -> Any:
        if self._done:
            self._done.synchronize()
        return self._values.tolist()
