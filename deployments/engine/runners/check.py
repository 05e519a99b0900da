"""The load-time check: a runner must agree with transformers' plain forward before it serves."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import torch

from deployments.engine.runners.base import MismatchError, Runner
from deployments.kernels.types import Batch, OwnState

# The prompts are just long enough to cross the edge of a KV cache block.
_LENGTH = 20
_FIRST_CHUNK = 13
_FLOAT32_TOLERANCE = 0.02
# Two correct 16-bit forwards differ by rounding, so they are compared on average.
_HALF_TOLERANCE = 0.25
_INT8_TOLERANCE = 0.5


class ExpectedLogprobs:
    """What transformers computed for some tokens, and how far a runner may differ from that."""

    def __init__(self, model: Any, logits: torch.Tensor) -> None:
        computed_in_float32 = model.device.type == "cpu" or model.dtype == torch.float32
        self._exact = computed_in_float32 and logits.dtype == torch.float32
        self._logprobs = logits.float().log_softmax(dim=-1)

    def compare(self, logits: torch.Tensor, int8: bool) -> float:
        """Returns the error of a runner's logits, or raises MismatchError if it is too large."""
        actual = logits.log_softmax(dim=-1)
        # Subtracting two equal infinities would give NaN.
        errors = torch.where(actual == self._logprobs, 0, (actual - self._logprobs).abs())
        if int8:
            error = errors.mean()
            tolerance = _INT8_TOLERANCE
        elif self._exact:
            error = errors.max()
            tolerance = _FLOAT32_TOLERANCE
        else:
            error = errors.mean()
            tolerance = _HALF_TOLERANCE
        if not error <= tolerance:
            raise MismatchError(f"its logprobs differ from the plain forward's by {error:.3g}")
        return float(error)


class PlainForward:
    """Logprobs of two short prompts from the unmodified model, with eager attention.

    The prompts are shorter than a real sliding window, which window_check.py covers.
    """

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        generator = random.Random(0)
        vocabulary = model.get_input_embeddings().num_embeddings
        self._prompts = [
            [generator.randrange(vocabulary // 2) for _ in range(_LENGTH)] for _ in range(2)
        ]
        input_ids = torch.tensor(self._prompts, device=model.device)
        with reference_precision(model):
            logits = model(input_ids=input_ids, use_cache=False).logits
        self._expected = ExpectedLogprobs(model, logits)

    @torch.inference_mode()
    def verify(self, runner: Runner, int8: bool = False) -> float:
        """Runs the two prompts side by side, each in two chunks, and compares the logprobs.

        Interleaving the prompts also exposes any state that a model keeps outside the KV cache.
        Returns the error, or raises MismatchError if it is too large.
        """
        runner.allocate_cache(4)
        states = (OwnState(), OwnState())
        steps = []
        for start, end in ((0, _FIRST_CHUNK), (_FIRST_CHUNK, _LENGTH)):
            batch = Batch()
            for prompt, blocks, state in zip(self._prompts, ([3, 0], [1, 2]), states, strict=True):
                batch.add(prompt[start:end], start, blocks, range(start, end), state)
            # The logits are copied, because the runner's next step may overwrite them.
            logits = runner.prepare(batch)().clone()
            steps.append(logits.unflatten(0, (2, -1)))
        return self._expected.compare(torch.cat(steps, dim=1), int8)


def reference_precision(model: Any) -> contextlib.AbstractContextManager[None]:
    """Makes a model on a CPU compute in float32. A model on a GPU keeps its own type."""
    if model.device.type == "cpu":
        return _computing_in_float32(model)
    return contextlib.nullcontext()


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
