"""Runs a tiny model of every family on Triton's kernels."""

import pytest
import torch

from deployments.engine.runners.select import transformers_runner
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda import graphs
from deployments.kernels.reference.decoder import TorchDecoder
from tests.kernels.cuda.decoders import Recorder, unchecked_runner
from tests.support import described, models
from tests.support.engines import assert_matches, engine_for, random_prompts, record_steps, run

pytestmark = pytest.mark.usefixtures("few_splits")

GREEDY = {"max_tokens": 2, "temperature": 0, "logprobs": 3}
SHARED_TOKENS = 48


@pytest.mark.parametrize("name", described.FAMILIES)
def test_a_family_matches_transformers(device, monkeypatch, name):
    # One graph of three rows pads every decode step, and spares the interpreter the other sizes.
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [3])
    recorder = Recorder(device)
    runner = unchecked_runner(name, device, recorder)
    engine = engine_for(runner, blocks=16, sequences=2, step_tokens=44, plans_ahead=True)
    recorder.replayed.clear()
    steps = record_steps(engine)
    first, second = random_prompts([10, 3], shared=SHARED_TOKENS)

    # The first prompt takes two steps. The second resumes from it, beside a new sequence.
    results = run(engine, [first], **GREEDY | {"max_tokens": 1})
    results += run(engine, [second, [7, 8]], **GREEDY)

    assert_matches(described.oracle(name), results)
    spans = [[(start, end) for _, start, end in chunks] for chunks in steps if chunks]
    assert spans == [[(0, 44)], [(44, 58)], [(SHARED_TOKENS, 51), (0, 2)], [(51, 52), (2, 3)]]
    assert (len(recorder.replayed), runner.fallbacks) == (1, [])


def image_batches():
    """A prompt whose image is longer than the window, one more image row, and a decode step."""
    features = torch.randn(31, 48, generator=torch.Generator().manual_seed(0))
    placement = Placement([2, 0, 1], [1, 2, 0], write_slot=1)
    prompt = Batch(image_rows=list(range(4, 34)), image_features=[features[:20], features[20:30]])
    prompt.add(list(range(3, 39)), 0, placement, range(36))
    prompt.sees_up_to = dict.fromkeys(prompt.image_rows, 33)
    prompt.rotary_axes = {row: (4, 4 + row // 6, 4 + row % 6) for row in prompt.image_rows}
    placement = placement._replace(read_slot=1)
    one_row = Batch(image_rows=[0], image_features=[features[30:]], rotary_axes={0: (12, 13, 14)})
    one_row.add([0], 36, placement, range(36, 37))
    decode = Batch(rotary_axes={0: (15, 15, 15)})
    decode.add([9], 37, placement, range(37, 38))
    return prompt, one_row, decode


@pytest.mark.parametrize("name", ["gemma3_text", "gemma4_text", "qwen3_5_text"])
def test_image_rows_match_the_reference(device, name):
    recorder = Recorder(device)
    ours = unchecked_runner(name, device, recorder).decoder
    reference = TorchDecoder(ours.program, device, torch.float32)
    for decoder in (ours, reference):
        decoder.allocate_cache(CacheSizes(3, 3, 2))
        decoder.warm_up(1)
    recorder.replayed.clear()
    for batch in image_batches():
        expected = reference.prepare(batch)()
        torch.testing.assert_close(ours.prepare(batch)(), expected, atol=2e-4, rtol=2e-4)
    # The single image row could not use the graph, which takes no features.
    assert recorder.replayed == [0]


def test_the_packed_runner_attends_in_triton(device):
    settings = {"sliding_window": 9, "attn_logit_softcapping": 1.0}
    runner = transformers_runner(models.tiny("gemma2", **settings).to(device), use_triton=True)
    assert (runner.name, runner.kernels, runner.fallbacks) == ("packed", "triton", [])
    engine = engine_for(runner, blocks=16, sequences=4, step_tokens=24, plans_ahead=True)
    results = run(engine, random_prompts([1, 14], shared=17), **GREEDY)
    assert_matches(models.tiny("gemma2", **settings), results)
