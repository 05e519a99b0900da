"""Models with random weights, and runners for them."""

import random
from functools import cache
from importlib import import_module
from typing import Any

import torch
import transformers

from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.cuda.sampling_check import checked_sampling
from deployments.kernels.program import Program
from scripts.gpu_check.setting import DTYPE, WORK, own_device

# The tests' tables of models. They are imported by name because they have no type annotations.
described = import_module("tests.support.described")
encodings = import_module("tests.support.encodings")
random_weights = import_module("tests.kernels.cuda.random_weights")
real_shapes = import_module("tests.kernels.cuda.real_shapes")

TOY = "toy"
"""The shape that stands in for all the real ones in a dry run."""
_TOY_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 128,
    "eos_token_id": None,
    "pad_token_id": 0,
}
# It is seeded, because two ranks must be given the same prompts.
_PROMPTS = random.Random(0)
# Many models share a vocabulary, and one trial is enough for them.
_checked_sampling = cache(checked_sampling)


def config_of(shape: str) -> Any:
    if shape == TOY:
        return transformers.AutoConfig.for_model("llama", **_TOY_SIZES)
    return real_shapes.real_config(shape)


def random_model(shape: str) -> Any:
    config = config_of(shape)
    torch.manual_seed(0)
    with own_device():
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=DTYPE, attn_implementation="eager"
        )
    model.eval().requires_grad_(False)
    # In random layers, sharp attention or a near tie between experts blows rounding errors up.
    for key, parameter in model.named_parameters():
        if key.endswith("q_norm.weight"):
            parameter.mul_(len(parameter) ** -0.5)
        elif ".experts.down_proj" in key:
            parameter.mul_(0.1)
    return model


def runner_for(program: Program, dtype: torch.dtype, **options: Any) -> FusedRunner:
    """A runner with the kernels that a replica would choose. The options are `CudaDecoder`'s."""
    runner = FusedRunner(CudaDecoder(program, own_device(), dtype, **options))
    runner.sample_tokens, reasons = _checked_sampling(runner.vocab_size, runner.device)
    runner.fallbacks += reasons
    return runner


def require_no_fallback(runner: FusedRunner) -> None:
    if runner.fallbacks:
        raise RuntimeError(f"it fell back: {'; '.join(runner.fallbacks)}")


def prompts(count: int, length: int = WORK.prompt) -> list[list[int]]:
    """New each time, so that no prefix cache helps."""
    return [[_PROMPTS.randrange(3, 128) for _ in range(length)] for _ in range(count)]


def first_step(adapter_slots: list[int]) -> Batch:
    """A sequence of one token for each of these adapters, which a decode graph can compute."""
    batch = Batch()
    for block, slot in enumerate(adapter_slots):
        batch.add([3 + block % 100], 0, Placement([block], [block]), range(1), slot)
    return batch
