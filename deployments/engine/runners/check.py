"""The load-time check: a runner must agree with transformers' plain forward before it serves."""

import random
from typing import Any

import torch

from deployments.engine.models.errors import MismatchError
from deployments.engine.runners.base import Runner
from deployments.kernels.batch import NO_SLOT, Batch, OwnState, Placement
from deployments.kernels.cache import CacheSizes

# The prompts are just long enough to cross the edge of a KV cache block.
_LENGTH = 20
_FIRST_CHUNK = 13
_FLOAT32_TOLERANCE = 0.02
# Two correct 16-bit forwards differ by rounding, so they are compared on average.
_HALF_TOLERANCE = 0.25


class ExpectedLogprobs:
    """What transformers computed for some tokens, and how far a runner may differ from that."""

    def __init__(self, model: Any, logits: torch.Tensor) -> None:
        self._exact = model.dtype == torch.float32
        self._logprobs = logits.float().log_softmax(dim=-1)

    def error_of(self, logits: torch.Tensor) -> float:
        """How far a runner's logits are from these, in logprobs."""
        actual = logits.log_softmax(dim=-1)
        # Subtracting two equal infinities would give NaN.
        errors = torch.where(actual == self._logprobs, 0, (actual - self._logprobs).abs())
        return float(errors.max() if self._exact else errors.mean())

    def require_small(self, error: float) -> None:
        """Raises MismatchError for an error that rounding does not explain."""
        tolerance = _FLOAT32_TOLERANCE if self._exact else _HALF_TOLERANCE
        if not error <= tolerance:
            raise MismatchError(f"its logprobs differ from the plain forward's by {error:.3g}")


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
        logits = model(input_ids=input_ids, use_cache=False).logits
        self._expected = ExpectedLogprobs(model, logits)

    def verify(self, runner: Runner) -> float:
        """Returns the runner's error, or raises MismatchError if it is too large."""
        error = self.error_of(runner)
        self._expected.require_small(error)
        return error

    @torch.inference_mode()
    def error_of(self, runner: Runner) -> float:
        """Runs the two prompts side by side, each in two chunks, and compares the logprobs.

        Interleaving the prompts also exposes any state that a model keeps outside its cache.
        """
        runner.allocate_cache(CacheSizes(blocks=4, window_blocks=4, state_slots=2))
        placements = [
            Placement([3, 0], [1, 2], NO_SLOT, write_slot=1, own_state=OwnState()),
            Placement([1, 2], [3, 0], NO_SLOT, write_slot=0, own_state=OwnState()),
        ]
        steps = []
        for start, end in ((0, _FIRST_CHUNK), (_FIRST_CHUNK, _LENGTH)):
            batch = Batch()
            for prompt, placement in zip(self._prompts, placements, strict=True):
                batch.add(prompt[start:end], start, placement, range(start, end))
            # The logits are copied, because the runner's next step may overwrite them.
            logits = runner.prepare(batch)().clone()
            for reason in batch.errors.values():
                raise MismatchError(reason)
            steps.append(logits.unflatten(0, (2, -1)))
            placements = [each._replace(read_slot=each.write_slot) for each in placements]
        return self._expected.error_of(torch.cat(steps, dim=1))
