"""Checks of tiny models. They run in float32, in which a small mistake shows."""

import copy
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch

from deployments.engine.engine import Engine
from deployments.kernels.batch import NO_ADAPTER, Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda.graphs import bucket_sizes
from deployments.kernels.program import Program
from deployments.kernels.reference.decoder import TorchDecoder
from scripts.gpu_check.decoding import compare_decoding
from scripts.gpu_check.models import (
    described,
    encodings,
    first_step,
    prompts,
    random_weights,
    require_no_fallback,
    runner_for,
)
from scripts.gpu_check.setting import own_device

_SEQUENCES = 4
_STEP_TOKENS = 40
# The longest prompt outgrows the window, and takes two steps.
_PROMPT_LENGTHS = (1, 13, 45)
# A number that lies midway between two of FP8's may round either way, which moves a few logits.
_FP8_CACHE_TOLERANCE = 0.01


def check_family(name: str) -> Iterator[str]:
    model = described.tiny_model(name).to(own_device())
    yield check_program(model, described.program_of(model))


def check_encodings() -> Iterator[str]:
    """A model with experts, whose matrices take every encoding in turn."""
    every_encoding = list(encodings.ENCODINGS.values())
    model, program = encodings.quantized_model("qwen3_moe", every_encoding, reordered=True)
    yield check_program(copy.deepcopy(model).to(own_device()), program)


def check_program(model: Any, program: Program) -> str:
    runner = runner_for(program, torch.float32, step_tokens=_STEP_TOKENS)
    engine = Engine(runner, CacheSizes(32, 32, 12), _SEQUENCES, _STEP_TOKENS)
    report = compare_decoding(model, engine, _PROMPT_LENGTHS)
    require_no_fallback(runner)
    return report


def check_mixed_steps() -> Iterator[str]:
    """A hybrid's long prompt goes in chunks beside a reply, and every step must be a graph's."""
    step_tokens = 16
    model = described.tiny_model("lfm2").to(own_device())
    recorder = import_module("tests.kernels.cuda.decoders").Recorder(own_device())
    program = described.program_of(model)
    runner = runner_for(program, torch.float32, capture=recorder, step_tokens=step_tokens)
    engine = Engine(runner, CacheSizes(32, 32, 12), max_sequences=2, step_tokens=step_tokens)
    require_no_fallback(runner)

    recorder.replayed.clear()
    planned: list[object] = []
    engine.on_step = lambda *counts: planned.append(counts)
    yield compare_decoding(model, engine, prompt_lengths=(2, 37))
    # The graphs of decode steps are captured first.
    mixed = sum(graph >= len(bucket_sizes(2)) for graph in recorder.replayed)
    report = f"graphs ran {len(recorder.replayed)} of {len(planned)} steps, {mixed} of them mixed"
    if len(recorder.replayed) < len(planned) or not mixed:
        raise RuntimeError(report)
    yield report


def check_adapters() -> Iterator[str]:
    """The adapters are loaded after the graphs were captured, as on a server."""
    _, program = encodings.quantized_model("llama", [encodings.ENCODINGS["int4"]])
    runner = runner_for(program, torch.float32, step_tokens=_STEP_TOKENS)
    adapters = [random_weights.random_adapter(program, rank) for rank in (4, 24)]
    mixed_step = first_step([0, NO_ADAPTER])
    mixed_step.add(prompts(1, 9)[0], 0, Placement([2], [2]), range(9), 1)
    steps = [first_step([1, NO_ADAPTER, 0, 1]), mixed_step]
    logits = []
    for decoder in (runner.decoder, TorchDecoder(program, own_device(), torch.float32)):
        decoder.reserve_adapter_slots(len(adapters))
        decoder.allocate_cache(CacheSizes(4, 4))
        decoder.warm_up(_SEQUENCES)
        for slot, adapter in enumerate(adapters):
            decoder.load_adapter(slot, adapter)
        logits.append(torch.cat([decoder.prepare(step)().clone() for step in steps]))
    torch.testing.assert_close(logits[0], logits[1], atol=1e-3, rtol=1e-3)
    require_no_fallback(runner)
    yield "a decode step and a mixed step match the reference"


def check_fp8_cache() -> Iterator[str]:
    """A prompt fills the cache, and a decode step reads it back."""
    program = described.program_of(described.tiny_model("llama"))
    runner = runner_for(program, torch.float32, fp8_cache=True, step_tokens=_STEP_TOKENS)
    reference = TorchDecoder(program, own_device(), torch.float32, fp8_cache=True)
    tokens = prompts(1, 22)[0]
    placement = Placement([2, 1], [2, 1])
    logprobs = []
    for decoder in (runner.decoder, reference):
        decoder.allocate_cache(CacheSizes(4, 4))
        decoder.warm_up(_SEQUENCES)
        steps = []
        for chunk in (range(21), range(21, 22)):
            batch = Batch()
            batch.add(tokens[chunk.start : chunk.stop], chunk.start, placement, chunk)
            steps.append(decoder.prepare(batch)().log_softmax(dim=1))
        logprobs.append(torch.cat(steps))
    error = float((logprobs[0] - logprobs[1]).abs().mean(dim=1).max())
    if not error <= _FP8_CACHE_TOLERANCE:
        raise ValueError(f"its logprobs differ from the reference's by {error:.2g}")
    require_no_fallback(runner)
    yield f"matches the reference, with an error of {error:.2g} in logprobs"
