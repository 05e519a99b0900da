"""Tries each Triton kernel at start-up, and falls back to the reference."""

import pytest
import torch

from deployments.kernels import operations
from deployments.kernels.cuda import attention_check, selection, trials
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.cuda.sampling_check import checked_sampling
from deployments.kernels.reference.attention import AttentionOptions, paged_attention
from deployments.kernels.reference.decoder import REFERENCE_KERNELS
from deployments.kernels.weights import Linear
from tests.kernels.cuda.decoders import Recorder, checked_runner
from tests.kernels.cuda.launches import every_kernel, recorded_launches
from tests.kernels.cuda.parts import inputs, program_ending_in
from tests.support import described, encodings
from tests.support.engines import assert_matches, engine_for, run

pytestmark = pytest.mark.usefixtures("few_splits")

EVERY_OPERATION = "qwen3_5_moe_text"
NEEDED_FOR_GRAPHS = ["Attend", "MixExperts", "Convolve", "Scan"]
OTHERS = ["Normalise", "Add", "Activate", "Project", "PrepareHeads"]


def test_every_kernel_in_the_source_has_a_trial_and_passes_it(device):
    encoding = encodings.ENCODINGS["int4"]
    weight, _ = encodings.random_matrix((8, 600), encoding, torch.Generator(), reordered=True)
    quantized = program_ending_in(operations.Project(*inputs(600), Linear(weight)))
    with recorded_launches(run=True) as launches:
        runner = checked_runner(EVERY_OPERATION, device, dtype=torch.float16)
        decoder = CudaDecoder(quantized, device, torch.float16)
        decoder.reserve_adapter_slots(1)
        _, reasons = checked_sampling(100, device)
    assert (runner.kernels, runner.fallbacks + decoder.fallbacks + reasons) == ("triton", [])
    assert {launch.name for launch in launches} == every_kernel()


@pytest.mark.parametrize(
    "name", ["gemma4_text", "gpt_oss", "deepseek_v3", "nemotron_h, with experts"]
)
def test_the_kernels_pass_their_trials_in_float16(device, name):
    runner = checked_runner(name, device, dtype=torch.float16)
    assert (runner.kernels, runner.fallbacks) == ("triton", [])


@pytest.fixture
def stand_ins(device, monkeypatch):
    """The reference plays the part of Triton, until a test replaces one of these kernels."""
    kernels = dict(REFERENCE_KERNELS)
    monkeypatch.setattr(selection, "triton_kernels", lambda program: kernels)
    monkeypatch.setattr(attention_check, "triton_attention", lambda: paged_attention)
    return kernels


def failed_kinds(runner):
    return [reason.partition(":")[0] for reason in runner.fallbacks]


def assert_serves_correctly(runner):
    engine = engine_for(runner, blocks=4, sequences=1)
    results = run(engine, [[5, 6, 7]], max_tokens=2, temperature=0, logprobs=3)
    assert_matches(described.oracle(EVERY_OPERATION), results)


def slightly_off(function):
    return lambda *arguments: 1.01 * function(*arguments)


@pytest.mark.parametrize("name", NEEDED_FOR_GRAPHS + OTHERS)
def test_a_wrong_kernel_is_replaced_and_reported(device, monkeypatch, caplog, stand_ins, name):
    kind = getattr(operations, name)
    stand_ins[kind] = slightly_off(stand_ins[kind])
    if name == "Attend":
        wrong = slightly_off(paged_attention)
        monkeypatch.setattr(attention_check, "triton_attention", lambda: wrong)
    runner = checked_runner(EVERY_OPERATION, device)
    assert failed_kinds(runner) == [name]
    assert f"slower torch reference for {name}" in caplog.text
    assert runner.decoder._can_capture == (name in OTHERS)
    runner.decoder._can_capture = False  # The stand-ins cannot be captured.
    assert_serves_correctly(runner)


def wrong_state(operation, forward):
    result = REFERENCE_KERNELS[operations.Scan](operation, forward)
    forward.cache.states[operation.state][-1] += 1
    return result


def wrong_cache(operation, forward):
    result = REFERENCE_KERNELS[operations.PrepareHeads](operation, forward)
    forward.cache.values[operation.cache][0] = torch.nan
    return result


def wrong_fused_norm(operation, forward):
    result = REFERENCE_KERNELS[operations.Add](operation, forward)
    norm = operations.Normalise(operation.output, torch.ones(operation.width), 1e-6, 4)
    forward.weights._vectors[norm.weight] = norm.weight.to(result.device)
    forward.results[norm] = result
    return result


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("Scan", wrong_state), ("PrepareHeads", wrong_cache), ("Add", wrong_fused_norm)],
)
def test_all_that_a_kernel_leaves_is_checked(device, stand_ins, name, kernel):
    stand_ins[getattr(operations, name)] = kernel
    (reason,) = checked_runner(EVERY_OPERATION, device).fallbacks
    assert reason.startswith(f"{name}: ValueError: it differs from the reference")


def test_running_out_of_memory_is_no_reason_to_fall_back():
    def trial():
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        trials.reason_for_failure("Scan", trial)


def test_without_triton_everything_is_the_reference(device, monkeypatch):
    def missing(*arguments):
        raise ModuleNotFoundError("No module named 'triton'")

    monkeypatch.setattr(selection, "triton_kernels", missing)
    monkeypatch.setattr(attention_check, "triton_attention", missing)
    recorder = Recorder(device)
    runner = checked_runner(EVERY_OPERATION, device, recorder)
    assert runner.kernels == "reference"
    assert sorted(failed_kinds(runner)) == sorted(NEEDED_FOR_GRAPHS + OTHERS)
    assert_serves_correctly(runner)
    assert recorder.captured == 0

    kind = attention_check.AttentionKind(2, 1, 16, 16, AttentionOptions(0.25))
    attention, reasons = attention_check.checked_attention([kind], device, torch.float32)
    assert attention is paged_attention
    assert reasons == ["Attend: ModuleNotFoundError: No module named 'triton'"]
