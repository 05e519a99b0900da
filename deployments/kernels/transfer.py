"""Copies between host and device that do not wait for the device's queued work."""

from collections.abc import Sequence
from typing import Any

import torch


def staged(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Pins values that are bound for a GPU, as a copy from unpinned memory waits for the device."""
    return values.pin_memory() if device.type == "cuda" else values


def upload(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return staged(torch.tensor(values, dtype=dtype), device).to(device, non_blocking=True)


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
