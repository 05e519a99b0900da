"""Runs tiny models on the GPU path: Triton's kernels, fallbacks, graphs and memory."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import DoesNotFitError, GpuMemory, StepLimits
from deployments.engine.runners.fused import FusedCudaRunner, read_weights
from deployments.engine.runners.select import select_runner
from deployments.kernels.cuda import decoder, ops
from deployments.kernels.cuda.graphs import bucket_sizes
from tests.kernels.cuda.interpreter import split_decode_steps_in_two
from tests.support import models, needs
from tests.support.engines import assert_matches, random_prompts, run

GREEDY = {"max_tokens": 4, "temperature": 0, "logprobs": 3}
PROMPTS = random_prompts([1, 14, 13], shared=17)
GIB = 2**30


@pytest.fixture
def device(device, monkeypatch):
    if device.type == "cpu":
        split_decode_steps_in_two(monkeypatch)
    return device


@pytest.mark.parametrize(
    ("model_type", "overrides", "runner_name"),
    [
        (
            "qwen2",
            {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
            "fused",
        ),
        ("qwen3", {"tie_word_embeddings": True}, "fused"),
        ("gemma2", {"sliding_window": 9, "attn_logit_softcapping": 1.0}, "packed"),
    ],
)
def test_a_model_on_the_triton_kernels_matches_transformers(
    device, model_type, overrides, runner_name
):
    runner = select_runner(models.tiny(model_type, **overrides).to(device), 1, use_triton=True)
    engine = Engine(runner, cache_blocks=16, max_sequences=4, step_tokens=24, overlap=True)
    assert (runner.name, runner.kernels, runner.fallbacks) == (runner_name, "triton", [])
    assert_matches(models.tiny(model_type, **overrides), run(engine, PROMPTS, **GREEDY))


def test_merged_weights_are_held_once_and_run_in_float16(device):
    model = models.tiny("llama", dtype=torch.float16, num_hidden_layers=1).to(device)
    runner = select_runner(model, 1, use_triton=True)
    assert (runner.name, runner.fallbacks) == ("fused", [])
    attention = model.model.layers[0].self_attn
    assert (
        attention.k_proj.weight.data_ptr()
        == attention.q_proj.weight.data_ptr() + attention.q_proj.weight.nbytes
    )


def tiny_runner(device, capture=None):
    return FusedCudaRunner(
        read_weights(models.tiny("llama", num_hidden_layers=1).to(device)), capture
    )


def assert_serves_correctly(runner, prompts=PROMPTS, max_sequences=4):
    results = run(Engine(runner, 16, max_sequences, 128, overlap=True), prompts, **GREEDY)
    assert_matches(models.tiny("llama", num_hidden_layers=1), results)


@pytest.mark.parametrize("name", ["attend", "rotate_and_cache", "add_and_normalise", "swiglu"])
def test_a_wrong_kernel_is_replaced_by_the_reference_and_reported(
    device, monkeypatch, caplog, name
):
    good = ops.Ops()  # the others' speed is not the point here
    wrong = replace(good, **{name: lambda *arguments: 1.05 * getattr(good, name)(*arguments)})
    monkeypatch.setattr(ops, "triton_ops", lambda: wrong)
    runner = tiny_runner(device)
    assert [reason.partition(":")[0] for reason in runner.fallbacks] == [name]
    assert f"slower torch reference for {name}" in caplog.text
    assert_serves_correctly(runner)


def test_without_triton_everything_is_the_reference(device, monkeypatch):
    monkeypatch.setattr(ops, "triton_ops", lambda: __import__("no_such_triton"))
    runner = tiny_runner(device, capture=pytest.fail)
    assert (runner.kernels, len(runner.fallbacks)) == ("reference", 4)
    assert_serves_correctly(runner)


@pytest.fixture
def triton_attention_unchecked(device, monkeypatch):
    """Gives the decoder Triton's attention, which graphs need, without its slow load-time trials.

    The tests above cover those trials and the other kernels.
    """
    chosen = ops.Ops(attend=ops.triton_ops().attend, name="triton")
    monkeypatch.setattr(decoder, "checked_ops", lambda trials, dtype: chosen)


class Recorder:
    """Stands in for CUDA's capture. A replay gets no arguments, so it sees only static buffers."""

    def __init__(self):
        self.captured, self.replayed = 0, []

    def __call__(self, step):
        graph, self.captured = self.captured, self.captured + 1
        return lambda: (self.replayed.append(graph), step())


def test_bucket_sizes():
    assert [bucket_sizes(most) for most in (1, 3, 64)] == [
        [1],
        [1, 2, 3],
        [1, 2, 4, 8, 16, 24, 32, 48, 64],
    ]
    assert bucket_sizes(9999)[-3:] == [448, 480, 512]


@pytest.mark.usefixtures("triton_attention_unchecked")
def test_decode_steps_are_padded_to_a_captured_size_and_replayed(device):
    recorder = Recorder()
    runner = tiny_runner(device, recorder)
    assert_serves_correctly(runner)
    # The graphs of sizes 4, 2 and 1 are each checked once. Then the three sequences use the graph
    # of size 4 for their three decode steps.
    assert (recorder.replayed, runner.fallbacks) == ([0, 1, 2, 0, 0, 0], [])


@pytest.mark.parametrize(
    "capture", [lambda step: 1 / 0, lambda step: lambda: None], ids=["raises", "replays nothing"]
)
@pytest.mark.usefixtures("triton_attention_unchecked")
def test_a_bad_capture_falls_back_to_eager_steps(device, caplog, capture):
    runner = tiny_runner(device, capture)
    assert_serves_correctly(runner, PROMPTS[:1], max_sequences=2)
    assert [reason.partition(":")[0] for reason in runner.fallbacks] == ["CUDA graphs"]
    assert "eager steps" in caplog.text


@pytest.fixture
def gpu(monkeypatch):
    """A made-up 80 GiB device on which a step peaks at 20 GiB, and a runner on the reference."""
    monkeypatch.setattr(ops, "triton_ops", ops.Ops)
    runner = tiny_runner("cpu")

    def make(fraction, free=80):
        for name in (
            "set_per_process_memory_fraction",
            "reset_peak_memory_stats",
            "empty_cache",
            "memory_reserved",
        ):
            monkeypatch.setattr(torch.cuda, name, lambda *_: 0)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GIB, 80 * GIB))
        monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 20 * GIB)
        memory = GpuMemory(torch.device("cpu"), fraction)
        return lambda wanted=None: (
            memory.cache_blocks(runner, StepLimits(4, 64, 512), wanted) * runner.block_bytes / GIB
        )

    return make


@pytest.mark.parametrize(
    ("fraction", "free", "cache"), [(1, 80, 55.29), (0.5, 80, 17.29), (1, 30, 8.5)]
)
def test_the_cache_takes_what_a_worst_case_step_leaves_of_the_share(gpu, fraction, free, cache):
    assert gpu(fraction, free)() == pytest.approx(cache, abs=0.01)
    assert gpu(fraction, free)(2 * GIB) == 2


def test_what_does_not_fit_fails_with_the_sizes(gpu):
    with pytest.raises(
        DoesNotFitError, match=r"a step \(20.00 GiB\).* can use 18.29 GiB of the GPU's 80.00 GiB"
    ):
        gpu(0.25)()
    with pytest.raises(DoesNotFitError, match=r"KV cache \(70.00 GiB\)"):
        gpu(1)(70 * GIB)


def test_gpu_check_without_a_gpu():
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, needs.ROOT / "scripts/gpu-check"]
    result = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (1, "no CUDA device")


def test_gpu_check_in_a_python_without_torch_turns_to_the_venv_or_says_so(tmp_path):
    (tmp_path / "scripts").mkdir()
    command = [
        sys.executable,
        "-IS",
        shutil.copy(needs.ROOT / "scripts/gpu-check", tmp_path / "scripts"),
        "--cpu",
    ]
    assert subprocess.run(command, capture_output=True, text=True).stderr.startswith(
        "torch is not installed: run"
    )
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("echo"))
    assert subprocess.check_output(command, text=True).split() == command[2:]


def test_gpu_check_at_toy_size():
    needs.triton_device(gpu_will_do=False)
    command = [sys.executable, "-m", "tests.kernels.cuda.interpreter", "scripts/gpu-check", "--cpu"]
    result = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "failed" not in result.stdout
    for line in (
        "kernels: match",
        "logits: match",
        "decoding: matches",
        "prefill",
        "bandwidth",
        "generate",
        "continuous batching",
    ):
        assert line in result.stdout
