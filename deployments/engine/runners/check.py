"""The load-time check: a runner must agree with transformers' plain forward before it serves."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import torch

from deployments.engine.runners.base import MismatchError, Runner
from deployments.kernels.types import Batch, OwnState

_LENGTH = 20  # crosses a block edge
_FIRST_CHUNK = 13
_FLOAT32_TOLERANCE = 0.02
# Two correct 16-bit forwards differ by rounding, so they are compared on average.
_HALF_TOLERANCE = 0.25
_INT8_TOLERANCE = 0.5


class PlainForward:
    """Logprobs from the unmodified model with eager attention; in float32 on a CPU."""

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        generator, vocabulary = random.Random(0), model.get_input_embeddings().num_embeddings
        self._prompts = [
            [generator.randrange(vocabulary // 2) for _ in range(_LENGTH)] for _ in range(2)
        ]
        on_cpu = model.device.type == "cpu"
        with _computing_in_float32(model) if on_cpu else contextlib.nullcontext():
            logits = model(
                input_ids=torch.tensor(self._prompts, device=model.device), use_cache=False
            ).logits
        self._exact = logits.dtype == torch.float32 and (on_cpu or model.dtype == torch.float32)
        self._logprobs = logits.float().log_softmax(dim=-1)

    @torch.inference_mode()
    def verify(self, runner: Runner, int8: bool = False) -> float:
        """Runs two prompts side by side, each in two chunks, and compares the logprobs.

        Interleaving the prompts also exposes any state that a model keeps outside the KV cache.

        Returns the error, if it is small enough.
        """
        runner.allocate_cache(4)
        steps, states = [], (OwnState(), OwnState())
        for start, end in ((0, _FIRST_CHUNK), (_FIRST_CHUNK, _LENGTH)):
            batch = Batch()
            for prompt, blocks, state in zip(self._prompts, ([3, 0], [1, 2]), states, strict=True):
                batch.add(prompt[start:end], start, blocks, range(start, end), state)
            steps.append(runner.prepare(batch)().log_softmax(dim=-1).unflatten(0, (2, -1)))
        actual = torch.cat(steps, dim=1)
        errors = torch.where(actual == self._logprobs, 0, (actual - self._logprobs).abs())
        error, tolerance = (
            (errors.max(), _FLOAT32_TOLERANCE) if self._exact else (errors.mean(), _HALF_TOLERANCE)
        )
        if int8:
            error, tolerance = errors.mean(), _INT8_TOLERANCE
        if not error <= tolerance:
            raise MismatchError(f"its logprobs differ from the plain forward's by {error:.3g}")
        return float(error)


@contextlib.contextmanager
def _computing_in_float32(model: torch.nn.Module) -> Iterator[None]:
    """Widens a module's weights only while it runs, to avoid a float32 copy of the whole model."""
    originals: list[list[tuple[torch.nn.Parameter, torch.Tensor]]] = []

    def widen(module: torch.nn.Module, *_: Any) -> None:
        own = [
            parameter
            for parameter in module.parameters(recurse=False)
            if parameter.is_floating_point()
        ]
        originals.append([(parameter, parameter.data) for parameter in own])
        for parameter in own:
            parameter.data = parameter.data.float()

    def restore(*_: Any) -> None:
        for parameter, data in originals.pop():
            parameter.data = data

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
