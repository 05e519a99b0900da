"""Lists the checks, the most important first, runs them, and sums them up."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from scripts.gpu_check import ranks, sampling, timing, tiny
from scripts.gpu_check.models import TOY, described, real_shapes
from scripts.gpu_check.schedule import Check, Schedule
from scripts.gpu_check.setting import ON_CPU, release_memory

Function = Callable[..., Iterator[str]]

_MAIN_SHAPE = TOY if ON_CPU else "Llama 8B"
_EXPERTS_SHAPE = "gpt-oss 20B, 6 layers"
_HYBRID_SHAPE = "Qwen3.5 9B, 16 layers"
_LATENT_SHAPE = "DeepSeek V3, 2 layers of 64 experts"
_SMALL_SHAPE = "Llama 1B"
# A dense model, one with experts, and a hybrid.
_MAIN_FAMILIES = ["llama", "qwen3_moe", "qwen3_5_text"]
# GPTQ is an int4 format.
_MAIN_FORMATS = ["GPTQ"] if ON_CPU else ["GPTQ", "FP8"]
_MOST_AT_ONCE = 8


def run(words: list[str], started: float, seconds: float) -> str | None:
    """Runs the checks with any of the words in their titles. Returns what failed, if any did."""
    with tempfile.TemporaryDirectory() as folder:
        checks = [*_essential_checks(Path(folder)), *_further_checks(Path(folder))]
        checks = [each for each in checks if _is_named(each, words)]
        if not checks:
            return f"no check has {' or '.join(words)} in its title"
        print(_describe_setting(), flush=True)
        gpus = ranks.RANKS if ON_CPU else torch.cuda.device_count()
        most_at_once = min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))
        schedule = Schedule(started, seconds, most_at_once, _prepare_for_workers())
        outcome = schedule.run([each for each in checks if len(each.jobs) <= gpus])

    print(f"\n{len(outcome.passed)} of {len(checks)} checks passed")
    for line in outcome.targets:
        print(f"The {line}")
    _print_list("Skipped, with one GPU:", [each.title for each in checks if len(each.jobs) > gpus])
    _print_list("Skipped for time (see --minutes and --only):", outcome.out_of_time)
    if outcome.failed:
        return f"Failed: {'; '.join(outcome.failed)}"
    return None if outcome.passed else "No check ran to its end"


def _prepare_for_workers() -> str:
    """Returns how they start. CUDA does not survive a fork, which would share slow imports."""
    if not ON_CPU:
        return "spawn"
    import_module("transformers.models.llama.modeling_llama")
    if find_spec("pytest"):
        # The tests know how to make Triton's interpreter several times as fast.
        interpreter = import_module("tests.kernels.cuda.interpreter")
        patches = import_module("pytest").MonkeyPatch()
        interpreter.speed_up_interpreter(patches)
        interpreter.split_decode_steps_in_two(patches)
    return "fork"


def _essential_checks(folder: Path) -> list[Check]:
    main = _MAIN_SHAPE
    checks = [
        *(_tiny(name, tiny.check_family, name) for name in _MAIN_FAMILIES),
        _tiny("quantized", tiny.check_encodings),
        _tiny("adapters", tiny.check_adapters),
        _tiny("FP8 KV cache", tiny.check_fp8_cache),
        _tiny("mixed steps under graphs", tiny.check_mixed_steps),
        Check("Sampler", (partial(_run, sampling.check),), shares_device=True),
        _on_ranks("Two ranks, tiny", ranks.check_families, _MAIN_FAMILIES, folder / "tiny"),
        _timing(main, timing.check_and_measure, main, beside_transformers=True, has_targets=True),
    ]
    if not ON_CPU:
        checks += map(_timing_of_shape, [_EXPERTS_SHAPE, _HYBRID_SHAPE])
    return [*checks, *(_timing_of_format(main, name) for name in _MAIN_FORMATS)]


def _further_checks(folder: Path) -> list[Check]:
    main = _MAIN_SHAPE
    families = [name for name in described.FAMILIES if name not in _MAIN_FAMILIES]
    checks = [
        _timing("the sampler", sampling.measure),
        _timing(f"{main} with adapters", timing.measure_adapters, main),
        _timing(f"{main} with an FP8 KV cache", timing.measure_fp8_cache, main),
        *(_tiny(name, tiny.check_family, name) for name in families),
        _on_ranks(f"Two ranks, timing {main}", ranks.check_and_measure, main, folder / "timing"),
    ]
    if ON_CPU:
        return checks
    timed_already = (main, _EXPERTS_SHAPE, _HYBRID_SHAPE, _SMALL_SHAPE)
    shapes = [shape for shape in real_shapes.REAL_SHAPES if shape not in timed_already]
    formats = [name for name in real_shapes.REAL_ENCODINGS if name not in _MAIN_FORMATS]
    return [
        *checks,
        *map(_timing_of_shape, shapes),
        *(_timing_of_format(_LATENT_SHAPE, name) for name in ("FP8", "MXFP4")),
        *(_timing_of_format(main, name) for name in formats),
        _timing(_SMALL_SHAPE, timing.check_and_measure, _SMALL_SHAPE, beside_transformers=True),
        _timing(f"{_SMALL_SHAPE} with adapters", timing.measure_adapters, _SMALL_SHAPE),
    ]


def _tiny(name: str, function: Function, *arguments: Any) -> Check:
    return Check(f"Tiny {name}", (partial(_run, function, *arguments),), shares_device=True)


def _timing(name: str, function: Function, *arguments: Any, **options: Any) -> Check:
    return Check(f"Timing {name}", (partial(_run, function, *arguments, **options),))


def _timing_of_shape(shape: str) -> Check:
    return _timing(shape, timing.check_and_measure, shape)


def _timing_of_format(shape: str, name: str) -> Check:
    return _timing(f"{shape} as {name}", timing.measure_quantized, shape, name)


def _on_ranks(title: str, function: Function, subject: Any, store: Path) -> Check:
    """The ranks meet through the file `store`."""
    jobs = [partial(function, subject, str(store), rank) for rank in range(ranks.RANKS)]
    return Check(title, tuple(jobs))


def _run(function: Function, *arguments: Any, **options: Any) -> Iterator[str]:
    """Runs a check, and leaves the device's memory free for the next."""
    yield from function(*arguments, **options)
    release_memory()


def _is_named(check: Check, words: list[str]) -> bool:
    return any(word.lower() in check.title.lower() for word in words)


def _describe_setting() -> str:
    device = "CPU, in Triton's interpreter: the figures mean nothing"
    if not ON_CPU:
        device = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    return f"{device}; torch {torch.__version__}, transformers {transformers.__version__}"


def _print_list(heading: str, titles: list[str]) -> None:
    if titles:
        print(heading, *titles, sep="\n  ")
