"""The operations that exchange values between ranks. A CUDA graph can capture them."""

import torch

from deployments.kernels import operations
from deployments.kernels.reference.forward import Forward
from deployments.kernels.sharding.group import side_by_side


def sum_ranks(operation: operations.SumRanks, forward: Forward) -> torch.Tensor:
    total = forward[operation.source].to(forward.weights.dtype).contiguous()
    operation.group.all_reduce(total)
    return total


def join_ranks(operation: operations.JoinRanks, forward: Forward) -> torch.Tensor:
    source = forward[operation.source].to(forward.weights.dtype)
    return side_by_side(source, operation.group, operation.width)
