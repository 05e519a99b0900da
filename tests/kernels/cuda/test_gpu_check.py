"""Runs scripts/gpu-check as far as a host without a GPU allows."""

import os
import shutil
import subprocess
import sys

from tests.support import needs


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


def test_gpu_check_at_toy_size_without_the_servers_libraries(tmp_path):
    needs.triton_device(gpu_will_do=False)
    for name in ("ray", "pydantic", "fastapi"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on a bare host')")
    command = [sys.executable, "-m", "tests.kernels.cuda.interpreter", "scripts/gpu-check", "--cpu"]
    command += ["--only", "toy", "lfm2"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=needs.ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "failed" not in result.stdout
    for line in (
        "Tiny lfm2\n  matches transformers",
        "kernels: match",
        "logits: match",
        "decoding: matches",
        "prefill",
        "bandwidth",
        "with adapters",
        "Timing toy as GPTQ\n  kernels: match",
        "generate",
        "continuous batching",
    ):
        assert line in result.stdout
