"""The ranks that run one model together, and the collectives between them."""

import os
from datetime import timedelta
from typing import Any, Protocol

import torch
from torch import distributed

_LOOPBACK_ADDRESS = "127.0.0.1"
_LOOPBACK_INTERFACE = "lo"


class RankGroup(Protocol):
    """Every rank makes the same calls in the same order, with contiguous tensors of one shape.

    On a GPU a call only queues its work on the current stream, so a CUDA graph can capture it.
    """

    rank: int
    size: int

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replaces the tensor with the sum of every rank's."""

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """Every rank's matrix, as [ranks, rows, columns]."""


class TorchRankGroup:
    """A `RankGroup` over torch.distributed: NCCL between GPUs, and gloo between CPUs."""

    def __init__(
        self,
        store: Any,
        rank: int,
        size: int,
        device: torch.device,
        timeout: timedelta,
    ) -> None:
        """Waits for all the ranks, which are on one node and meet through torch's `store`.

        A collective fails if a rank keeps it waiting for longer than `timeout`.
        """
        self.rank = rank
        self.size = size
        if device.type == "cuda":
            self._group = _nccl_group(store, rank, size, device, timeout)
        else:
            self._group = _gloo_group(store, rank, size, timeout)

    def all_reduce(self, tensor: torch.Tensor) -> None:
        distributed.all_reduce(tensor, group=self._group)

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        gathered = tensor.new_empty(self.size, *tensor.shape)
        # Newer versions of torch have renamed it.
        gather = getattr(distributed, "all_gather_single", distributed.all_gather_into_tensor)
        gather(gathered.flatten(0, 1), tensor, group=self._group)
        return gathered


def side_by_side(matrix: torch.Tensor, group: RankGroup, width: int) -> torch.Tensor:
    """The first `width` columns of all the ranks' matrices, joined in the order of the ranks."""
    if not len(matrix):
        return matrix.new_empty(0, width)
    joined = group.all_gather(matrix.contiguous()).transpose(0, 1).flatten(1)
    return joined[:, :width].contiguous()


def all_agree(group: RankGroup | None, holds: bool, device: torch.device) -> bool:
    """Whether something holds on every rank. It is a collective, and it waits for the device."""
    if group is None:
        return holds
    objections = torch.tensor([float(not holds)], device=device)
    group.all_reduce(objections)
    return not objections.item()


def _gloo_group(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """Gloo checks no one's identity, and by default it listens on the host's outside address."""
    gloo: Any = distributed.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=_LOOPBACK_ADDRESS)]
    options._timeout = timeout
    options._threads = 1
    group: Any = distributed.ProcessGroup(store, rank, size)
    kind = distributed.ProcessGroup.BackendType.GLOO
    group._set_default_backend(kind)
    group._register_backend(torch.device("cpu"), kind, gloo(store, rank, size, options))
    return group


def _nccl_group(store: Any, rank: int, size: int, device: torch.device, timeout: timedelta) -> Any:
    """It becomes torch's default group, so a process can have only one."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", _LOOPBACK_INTERFACE)
    # By default NCCL sets each of its algorithms up at its first use. That takes memory, so it must
    # come before the free memory is measured.
    os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
    device = torch.device("cuda", device.index or 0)
    torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl", store=store, rank=rank, world_size=size, timeout=timeout, device_id=device
    )
    # Devices that cannot reach each other should fail here, and not in the first step.
    distributed.all_reduce(torch.ones(1, device=device))
    torch.cuda.synchronize(device)
    return distributed.group.WORLD
