"""Checks and measures models of real sizes: in 16 bits, quantized, and with adapters."""

import time
from collections.abc import Generator, Iterator
from typing import Any

from deployments.engine.cache.sizing import StepLimits, divide_memory
from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import GpuMemory
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.fused import FusedRunner
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels import operations
from deployments.kernels.batch import NO_ADAPTER
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes
from deployments.kernels.reference.decoder import TorchDecoder
from scripts.gpu_check import baselines
from scripts.gpu_check.decoding import compare_decoding
from scripts.gpu_check.models import (
    config_of,
    described,
    first_step,
    prompts,
    random_model,
    random_weights,
    real_shapes,
    require_no_fallback,
    runner_for,
)
from scripts.gpu_check.schedule import TARGET
from scripts.gpu_check.setting import DTYPE, ON_CPU, WORK, memory_bandwidth, release_memory, timed

Rates = dict[int, float]
"""Output tokens a second at each batch size, with prefill included."""

_TARGET_SHARE = 0.8
_ADAPTERS = 8
_ADAPTER_RANK = 16


def check_and_measure(
    shape: str, beside_transformers: bool = False, has_targets: bool = False
) -> Iterator[str]:
    model = random_model(shape)
    runner = runner_for(described.program_of(model), DTYPE, step_tokens=WORK.step_tokens)
    yield f"kernels: {'; '.join(runner.fallbacks) or 'match the reference'}"
    # This comes before the cache is sized, which leaves no memory for transformers' forward.
    yield from check_results(model, runner)
    ours = yield from measure(runner, has_target=has_targets)
    if beside_transformers:
        runner.allocate_cache(CacheSizes(0))
        yield from baselines.compare(model, ours, has_targets)
    require_no_fallback(runner)


def check_results(model: Any, runner: FusedRunner) -> Iterator[str]:
    error = PlainForward(model).verify(runner)
    yield f"logits: match transformers, with an error of {error:.2g} in logprobs"
    engine = Engine(runner, CacheSizes(64, 64, 12), max_sequences=4, step_tokens=WORK.step_tokens)
    yield f"decoding: {compare_decoding(model, engine, (1, WORK.prompt, 5 * WORK.prompt - 3))}"


def measure_quantized(shape: str, format_name: str) -> Iterator[str]:
    encoding = real_shapes.REAL_ENCODINGS[format_name]
    program = random_weights.quantized_program(config_of(shape), encoding)
    yield from _measure_if_kernels_match(runner_for(program, DTYPE, step_tokens=WORK.step_tokens))


def measure_fp8_cache(shape: str) -> Iterator[str]:
    program = described.program_of(random_model(shape))
    runner = runner_for(program, DTYPE, fp8_cache=True, step_tokens=WORK.step_tokens)
    yield from _measure_if_kernels_match(runner)


def _measure_if_kernels_match(runner: FusedRunner) -> Iterator[str]:
    require_no_fallback(runner)
    yield f"kernels: match the reference; weights: {runner.weight_bytes / 2**30:.2f} GiB"
    yield from measure(runner)
    require_no_fallback(runner)


def measure_adapters(shape: str) -> Iterator[str]:
    runner = runner_for(described.program_of(random_model(shape)), DTYPE)
    decoder = runner.decoder
    decoder.reserve_adapter_slots(_ADAPTERS)
    decoder.allocate_cache(CacheSizes(WORK.batches[-1], WORK.batches[-1]))
    decoder.warm_up(WORK.batches[-1])
    adapter = random_weights.random_adapter(decoder.program, _ADAPTER_RANK)
    for slot in range(_ADAPTERS):
        decoder.load_adapter(slot, adapter)
    for batch in WORK.batches:
        seconds = []
        for slots in ([NO_ADAPTER] * batch, [row % _ADAPTERS for row in range(batch)]):
            steps = (decoder.prepare(first_step(slots)) for _ in range(WORK.repeats))
            seconds.append(min(map(timed, steps)))
        yield f"batch {batch} with adapters: {seconds[0] / seconds[1]:.2f}x the base's speed"
    require_no_fallback(runner)


def measure(
    runner: FusedRunner, cache_bytes: int | None = None, has_target: bool = False
) -> Generator[str, None, Rates]:
    """Without `cache_bytes`, the cache is sized as a replica's is."""
    release_memory()
    bandwidth, source = memory_bandwidth()
    yield f"memory bandwidth: {bandwidth / 1e9:.0f} GB/s, {source}"
    limits = StepLimits(WORK.batches[-1], WORK.step_tokens, context=WORK.step_tokens)
    if cache_bytes is None:
        cache_bytes = 1 << 20 if ON_CPU else GpuMemory(runner.device, 1).cache_bytes(runner, limits)
    sizes = divide_memory(cache_bytes, runner.cache_needs, limits)
    yield f"cache: {cache_bytes / 2**30:.1f} GiB, for {sizes.blocks * BLOCK_TOKENS} tokens"
    sequences = min(limits.sequences, sizes.state_slots or limits.sequences)
    engine = Engine(runner, sizes, sequences, limits.tokens)

    if not ON_CPU:
        _run_engine(engine, prompts(WORK.batches[-1]), 3)  # It compiles what the graphs did not.
    long_prompts = prompts(WORK.long_prompts, WORK.step_tokens // 4)
    prefill_seconds, _ = _run_engine(engine, long_prompts, 1)
    yield f"prefill: {sum(map(len, long_prompts)) / prefill_seconds:.0f} tokens/s"
    overall = {}
    for batch in WORK.batches:
        seconds, rate = _run_engine(engine, prompts(batch), WORK.reply)
        overall[batch] = batch * WORK.reply / seconds
        share = _decode_step_bytes(runner, batch) * rate / batch / bandwidth
        result = f"decode {rate:.0f} tokens/s, {share:.0%} of memory bandwidth"
        yield f"batch {batch}: {result if rate else 'the cache is too small'}"
        if has_target and batch == 1:
            verdict = f"{'met' if share >= _TARGET_SHARE else 'missed'}, with {share:.1%}"
            yield f"{TARGET} of {_TARGET_SHARE:.0%} of memory bandwidth at batch 1: {verdict}"
    return overall


def _run_engine(engine: Engine, inputs: list[list[int]], reply: int) -> tuple[float, float]:
    """Seconds in all, and tokens a second while every sequence is decoding."""
    sequences = [Sequence(prompt, SamplingParams(reply, temperature=0)) for prompt in inputs]
    for sequence in sequences:
        engine.scheduler.add(sequence)
    started = time.perf_counter()
    full_steps = []
    while not engine.idle:
        outputs = engine.step()
        if errors := [output.error for output in outputs if output.error]:
            raise RuntimeError(errors[0])
        if len(outputs) == len(sequences):
            full_steps.append(time.perf_counter())
    rate = 0.0
    if len(full_steps) > 1:
        rate = len(sequences) * (len(full_steps) - 1) / (full_steps[-1] - full_steps[0])
    return time.perf_counter() - started, rate


def _decode_step_bytes(runner: FusedRunner, batch: int) -> float:
    """About how much memory a decode step must move, if rows choose their experts evenly."""
    assert isinstance(runner.decoder, TorchDecoder)
    matrix = runner.decoder.weights.matrix
    total = 0.0
    for operation in runner.decoder.program.operations:
        if isinstance(operation, operations.Project):
            total += matrix(operation.linear).weight.nbytes
        elif isinstance(operation, operations.ProjectHeads):
            total += matrix(operation.linears).weight.nbytes
        elif isinstance(operation, operations.Logits):
            total += matrix(operation.head).weight.nbytes
        elif isinstance(operation, operations.MixExperts):
            unchosen = (1 - operation.routing.top_k / len(operation.ups)) ** batch
            size = matrix(operation.ups).weight.nbytes + matrix(operation.downs).weight.nbytes
            total += (1 - unchosen) * size
    needs = runner.cache_needs
    context = WORK.prompt + WORK.reply / 2
    cached = context * needs.block_bytes + min(context, needs.window) * needs.window_block_bytes
    # A recurrent state is both read and written.
    return total + batch * (cached / BLOCK_TOKENS + 2 * needs.state_bytes)
