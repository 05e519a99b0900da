"""Runs scripts/gpu-check as far as a host without a GPU allows."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

from scripts.gpu_check.schedule import Check, Outcome, Schedule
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
    command = [sys.executable, "scripts/gpu-check", "--cpu"]
    command += ["--only", "toy", "sampler", "mixed"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=needs.ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "failed" not in result.stdout
    assert "Skipped" not in result.stdout
    for line in (
        "Tiny mixed steps under graphs\n  matches transformers",
        "with an FP8 KV cache\n  kernels: match",
        "of them mixed",
        "the tokens of a naive sampler",
        "on each rank\n  logits: match",
        "The target of 80% of memory bandwidth at batch 1",
        "The target of twice transformers' continuous batching",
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


def reports(*lines):
    yield from lines


def raises():
    yield "so far so good"
    raise ValueError("it differs")


def crashes():
    yield "about to crash"
    os.kill(os.getpid(), signal.SIGKILL)


def hangs():
    signal.pause()
    yield "never"


def run_checks(checks, seconds=600, spent=0):
    return Schedule(time.monotonic() - spent, seconds, 2, "fork").run(checks)


def test_the_checks_go_on_after_an_error_a_crash_and_a_rank_that_fails(capsys):
    children = multiprocessing.active_children()
    outcome = run_checks(
        [
            Check("Wrong", (raises,), shares_device=True),
            Check("Right", (partial(reports, "fine", "target: met"),), shares_device=True),
            Check("Crash", (crashes,)),
            Check("Broken ranks", (hangs, raises)),
            Check("Ranks", (partial(reports, "from rank 0"), partial(reports, "from rank 1"))),
        ]
    )
    failed = ["Wrong", "Crash", "Broken ranks"]
    assert outcome == Outcome(["Right", "Ranks"], failed, [], ["target: met"])
    printed = capsys.readouterr().out
    assert "Wrong\n  so far so good\n  FAILED: ValueError: it differs\n" in printed
    assert "Crash\n  about to crash\n  FAILED: its process died" in printed
    assert "Ranks\n  from rank 0\n  passed" in printed
    assert multiprocessing.active_children() == children


def test_a_check_that_hangs_fails_once_it_has_had_its_share_of_the_time(monkeypatch, capsys):
    monkeypatch.setattr("scripts.gpu_check.schedule._LARGEST_SHARE", 0.0001)
    outcome = run_checks([Check("First", (hangs,)), Check("Second", (hangs,))])
    assert outcome == Outcome(failed=["First", "Second"])
    assert "FAILED: it did not end in" in capsys.readouterr().out


def test_the_checks_that_there_was_no_time_for_are_listed():
    children = multiprocessing.active_children()
    checks = [Check("Slow", (hangs,)), Check("Later", (reports,))]
    assert run_checks(checks, seconds=100, spent=97.7) == Outcome(out_of_time=["Slow", "Later"])
    assert multiprocessing.active_children() == children
