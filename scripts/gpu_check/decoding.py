"""Compares the replies of an engine, with its graphs and its planning ahead, with transformers."""

from typing import Any

import torch

from deployments.engine.engine import Engine
from deployments.engine.sequence import SamplingParams, Sequence
from scripts.gpu_check.models import prompts
from scripts.gpu_check.setting import ON_CPU, WORK

# Mean errors in logprobs. The tiny models run in float32, in which a small mistake shows.
_FLOAT32_TOLERANCE = 0.002
_HALF_TOLERANCE = 0.01 if ON_CPU else 0.25


def compare_decoding(model: Any, engine: Engine, prompt_lengths: tuple[int, ...]) -> str:
    """Raises if the two differ, and otherwise says how close they are."""
    params = SamplingParams(min(WORK.reply, 24), top_p=0.9, repetition_penalty=1.1, logprobs=0)
    logprobs: dict[Sequence, list[float]] = {
        Sequence(prompts(1, length)[0], params): [] for length in prompt_lengths
    }
    for sequence in logprobs:
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            if output.score is None:
                raise RuntimeError(output.error)
            logprobs[output.sequence].append(output.score.logprob)

    errors = [_error_of(model, sequence, actual) for sequence, actual in logprobs.items()]
    tolerance = _FLOAT32_TOLERANCE if model.dtype == torch.float32 else _HALF_TOLERANCE
    if not all(error <= tolerance for error in errors):
        raise ValueError(f"decoding is wrong, with mean logprob errors of {errors}")
    return f"matches transformers, with an error of {max(errors):.2g} in logprobs"


@torch.no_grad()
def _error_of(model: Any, sequence: Sequence, actual: list[float]) -> float:
    tokens = torch.tensor(sequence.tokens, device=model.device)
    plain = model(tokens[None, :-1], use_cache=False).logits[0].float().log_softmax(dim=1)
    expected = plain.gather(1, tokens[1:, None])[-len(actual) :, 0].cpu()
    return float((torch.tensor(actual) - expected).abs().mean())
