"""A decoder that does all of the host's work for a step, and none of the device's."""

import itertools
from unittest import mock

import torch

from deployments.kernels import operations
from deployments.kernels.cache import KeyValueCache
from deployments.kernels.cuda import decoder
from deployments.kernels.program import Program
from deployments.kernels.weights import Linear, Weight

_KERNELS = {
    operations.Embed: lambda operation, forward: forward.batch.tokens.float()[:, None],
    operations.PrepareHeads: lambda operation, forward: forward[operation.queries],
    operations.Attend: lambda operation, forward: forward[operation.queries],
}


def idle_decoder(step_tokens, window=None, capture=None):
    """A `CudaDecoder` on the CPU, whose graphs do nothing. Its logits mean nothing.

    With a `window`, it has a sliding layer as well as a full one.
    """
    table = Linear(Weight((1, 1), lambda: torch.ones(1, 1)))
    hidden = operations.Embed(table).output
    for layer_window in dict.fromkeys([None, window]):
        cache = KeyValueCache(1, 1, 1, layer_window)
        queries = operations.PrepareHeads(cache, hidden, hidden, hidden).output
        hidden = operations.Attend(cache, queries, scale=1).output
    program = Program(operations.Logits(hidden, table))
    capture = capture or _replaying_once
    with mock.patch.object(decoder, "checked_kernels", return_value=(_KERNELS, [])):
        return decoder.CudaDecoder(
            program, torch.device("cpu"), torch.float32, capture, step_tokens=step_tokens
        )


def _replaying_once(step):
    """The first replay is the graph's own check."""
    replays = itertools.count()
    return lambda: None if next(replays) else step()
