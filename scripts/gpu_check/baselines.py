"""Measures transformers on the work that we were measured on."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch
import transformers

from scripts.gpu_check.models import prompts
from scripts.gpu_check.schedule import TARGET
from scripts.gpu_check.setting import ON_CPU, WORK, release_memory, timed

_TARGET_RATIO = 2
# transformers is slow, so it starts no new run after this long. The target's run comes first.
_SECONDS = 20


def compare(model: Any, ours: dict[int, float], has_target: bool) -> Iterator[str]:
    """`ours` has our tokens a second at each batch size."""
    deadline = time.monotonic() + _SECONDS
    model.set_attn_implementation("sdpa")
    yield f"output tokens/s for {WORK.prompt} in and {WORK.reply} out, prefill included:"
    if find_spec("flash_attn") is None:
        yield "  (without flash-attn, transformers runs on SDPA and below its best)"
    baselines = {"continuous batching": _with_continuous_batching, "generate": _with_generate}
    for number, (name, batch) in enumerate(product(baselines, reversed(WORK.batches))):
        release_memory()
        ratio = None
        result = "skipped for time"
        if time.monotonic() < deadline:
            try:
                rate = baselines[name](model, batch)
                ratio = ours[batch] / rate
                result = f"{rate:.0f}; Rayloom {ours[batch]:.0f}, or {ratio:.2f}x"
            except Exception as error:  # A peer's trouble is not our failure.
                result = f"failed: {type(error).__name__}: {str(error)[:200]}"
        yield f"  transformers {name}, batch {batch}: {result}"
        if has_target and number == 0:
            yield f"{TARGET} of twice transformers' {name} at batch {batch}: {_verdict(ratio)}"


def _verdict(ratio: float | None) -> str:
    if ratio is None:
        return "not measured"
    return f"{'met' if ratio >= _TARGET_RATIO else 'missed'}, with {ratio:.2f}x"


def _with_generate(model: Any, batch: int) -> float:
    def generate(reply: int) -> None:
        inputs = torch.tensor(prompts(batch), device=model.device)
        output = model.generate(
            inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=reply, do_sample=False
        )
        assert output.shape[1] == WORK.prompt + reply

    generate(2)
    return batch * WORK.reply / timed(lambda: generate(WORK.reply))


def _with_continuous_batching(model: Any, batch: int) -> float:
    """Tokens a second by transformers' own timestamps, which leave out its set-up time."""
    config = transformers.GenerationConfig(
        max_new_tokens=WORK.reply, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    sizes = None
    if ON_CPU:
        sizes = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=64)
    results = model.generate_batch(prompts(batch), config, sizes, progress_bar=False).values()
    if (tokens := sum(len(result.generated_tokens) for result in results)) != batch * WORK.reply:
        raise RuntimeError(f"it generated {tokens} of {batch * WORK.reply} tokens")
    started = min(result.lifespan[0] for result in results)
    ended = max(result.lifespan[1] for result in results)
    return float(tokens / (ended - started))
