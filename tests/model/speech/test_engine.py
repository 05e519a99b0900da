"""The speech engine on a tiny random Whisper, against transformers' own decoder and rules."""

import threading
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.generation import WhisperTimeStampLogitsProcessor

from deployments.contracts.requests import Tenant
from deployments.engine.cores import CoreShare
from deployments.engine.speech.engine import SpeechEngine
from deployments.engine.speech.network import WhisperNetwork
from deployments.engine.speech.tokens import SpeechSampler, SpeechTokens
from deployments.engine.speech.window import Window
from deployments.model.speech.linear import pack_decoder
from tests.support import models

TOKENS = SpeechTokens(
    end=200,
    start=201,
    languages={"en": 202, "de": 203},
    translate=204,
    transcribe=205,
    previous_text=206,
    no_speech=207,
    first_timestamp=209,
    suppressed=[5],
    latest_first_timestamp=3,
)
CONTEXT = 24
WINDOW = 50 * 320


def tiny_whisper():
    config = WhisperConfig(
        vocab_size=220,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        max_source_positions=50,
        max_target_positions=CONTEXT,
        pad_token_id=200,
        bos_token_id=200,
        eos_token_id=200,
        decoder_start_token_id=201,
    )
    return models.randomised(WhisperForConditionalGeneration(config))


def new_engine(slots, cores=None):
    model = tiny_whisper()
    pack_decoder(model)
    return SpeechEngine(WhisperNetwork(model, slots), TOKENS, cores)


def new_window(seed, outputs, tenant="", **fields):
    samples = np.random.default_rng(seed).normal(0, 0.1, WINDOW - 999 * seed).astype(np.float32)

    def deliver(output):
        if isinstance(output, Exception) or output.is_last:
            outputs.put((seed, output))

    return Window(Tenant(tenant), samples, deliver, **{"language": "de"} | fields)


def run_together(engine, windows, outputs, ending=None):
    """Returns the windows' seeds and last outputs, in the order in which they end."""
    with engine._changed:  # The engine sees them all at once.
        for window in windows:
            engine.submit(window)
    return [outputs.get(timeout=300) for _ in range(ending or len(windows))]


def by_transformers(model, window):
    extracted = WhisperFeatureExtractor()(
        window.samples, sampling_rate=16000, max_length=WINDOW, return_tensors="pt"
    )
    token_ids = [206, *window.prompt] if window.prompt else []
    token_ids += [201, 203, 205]
    begin = len(token_ids)
    settings = SimpleNamespace(
        no_timestamps_token_id=208, eos_token_id=200, max_initial_timestamp_index=3
    )
    rules = WhisperTimeStampLogitsProcessor(settings, begin)
    while len(token_ids) < CONTEXT:
        so_far = torch.tensor([token_ids])
        logits = model(extracted.input_features, decoder_input_ids=so_far).logits[:, -1]
        logits[:, [5, *range(201, 209)]] = -torch.inf
        if (token_id := int(rules(so_far, logits).argmax())) == 200:
            break
        token_ids.append(token_id)
    return token_ids[begin:]


@pytest.mark.parametrize("slots", [1, 3])
def test_windows_that_join_and_leave_a_batch_get_the_tokens_that_they_would_alone(slots):
    engine = new_engine(slots)
    sizes = []
    engine.on_batch = sizes.append
    outputs = SimpleQueue()
    prompts = [[7] * 10, [], [1, 2, 3], [9] * 7, [], [4]]
    windows = [new_window(seed, outputs, prompt=prompt) for seed, prompt in enumerate(prompts)]
    run_together(engine, windows, outputs)
    assert max(sizes) == slots
    model = tiny_whisper()
    assert [each.written for each in windows] == [by_transformers(model, each) for each in windows]


def test_two_workers_encode_side_by_side_and_change_no_token():
    engine = new_engine(3, CoreShare(2, threads=2, group="speech test"))
    both_encode = threading.Barrier(2, timeout=300)
    encode = engine._network.encode
    threads = []

    def encode_beside_another(samples):
        if len(threads) < 2:
            threads.append(torch.get_num_threads())
            both_encode.wait()
        return encode(samples)

    engine._network.encode = encode_beside_another
    outputs = SimpleQueue()
    windows = [new_window(seed, outputs, prompt=[7] * seed) for seed in range(8)]
    run_together(engine, windows, outputs)
    assert threads == [1, 1]
    model = tiny_whisper()
    assert [each.written for each in windows] == [by_transformers(model, each) for each in windows]


def test_a_window_goes_on_from_any_of_its_tokens():
    engine = new_engine(4)
    outputs = SimpleQueue()
    whole = new_window(0, outputs)
    run_together(engine, [whole], outputs)
    counts = range(len(whole.written) + 1)
    resumed = [new_window(0, outputs, written=whole.written[:count]) for count in counts]
    ends = run_together(engine, resumed, outputs)
    assert all(output.is_last for _, output in ends)
    assert all(window.written == whole.written for window in resumed)


def test_a_tenant_does_not_wait_behind_all_of_anothers_windows():
    outputs = SimpleQueue()
    windows = [new_window(seed, outputs, "busy") for seed in range(4)]
    windows.append(new_window(4, outputs, "late"))
    assert [seed for seed, _ in run_together(new_engine(1), windows, outputs)] == [0, 4, 1, 2, 3]


def test_a_cancelled_window_is_not_run_and_a_failed_one_fails_alone():
    outputs = SimpleQueue()
    windows = [new_window(seed, outputs) for seed in range(4)]
    windows[1].is_over = True
    windows[2].samples[:] = np.nan
    ends = dict(run_together(new_engine(2), windows, outputs, ending=3))
    assert windows[1].written == []
    assert isinstance(ends[2], ArithmeticError)
    assert windows[3].written == by_transformers(tiny_whisper(), windows[3])


def test_a_temperature_samples_from_the_scaled_distribution():
    torch.manual_seed(0)
    rows = 2000
    logits = torch.full((rows, 220), -50.0)
    logits[:, 1] = 1
    logits[:, 2] = 0
    sampler = SpeechSampler(TOKENS, torch.device("cpu"))
    drawn = sampler.draw(logits, [[209]] * rows, [0.5] * rows)
    share = sum(token_id == 1 for token_id, _ in drawn) / rows
    assert share == pytest.approx(float(torch.tensor(2.0).sigmoid()), abs=0.03)
