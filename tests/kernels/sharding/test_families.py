"""Every family on several ranks, against transformers."""

from collections import Counter

import pytest
import torch

from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.fused import FusedRunner
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.operations import JoinRanks, SumRanks
from tests.kernels.cuda.conftest import device, few_splits  # noqa: F401
from tests.kernels.cuda.decoders import Recorder, without_trials
from tests.kernels.sharding.threads import Ranks, on_cpp, on_reference, parts_of
from tests.support import described, vision_models
from tests.support.engines import assert_matches, drain, engine_for, random_prompts, run

EXACT = 1e-3


@pytest.mark.parametrize("name", described.FAMILIES)
def test_two_and_four_ranks_give_the_logits_of_transformers(name):
    model = described.oracle(name)
    expected = PlainForward(model)
    program = described.program_of(model)
    on_two = Ranks(program, 2, on_cpp)
    assert expected.error_of(on_two) < EXACT
    # This tiny LFM2 has too few channels to give each rank whole vectors.
    assert on_two.fallbacks == [] or name == "lfm2"
    assert expected.error_of(Ranks(program, 4, on_reference)) < EXACT


@pytest.mark.parametrize("name", ["gpt_oss", "nemotron_h, with experts"])
def test_replies_on_the_cpp_kernels_do_not_change_by_a_bit_with_the_batch(name):
    model = described.oracle(name)
    ranks = Ranks(described.program_of(model), 4, on_cpp)
    prompts = random_prompts([30, 3])
    greedy = {"max_tokens": 3, "temperature": 0, "logprobs": 3}
    whole = run(engine_for(ranks), prompts, **greedy)
    # Some of these steps ask for no logits, and so end early.
    chunked = run(engine_for(ranks, step_tokens=11, sequences=1), prompts, **greedy)
    assert ranks.fallbacks == []
    assert_matches(model, whole)
    assert [scores for _, scores in chunked] == [scores for _, scores in whole]


@pytest.mark.usefixtures("few_splits")
def test_ranks_on_tritons_kernels_capture_their_collectives(device):  # noqa: F811
    if device.type == "cuda":
        pytest.skip("a real graph cannot capture the collectives of threads")
    model = described.oracle("nemotron_h, with experts")
    recorder = Recorder(device)

    def on_triton(part):
        return FusedRunner(CudaDecoder(part, device, torch.float32, recorder))

    with without_trials():
        ranks = Ranks(described.program_of(model), 2, on_triton)
    engine = engine_for(ranks, sequences=1)
    ranks.warm_up(1)
    recorder.replayed.clear()
    assert_matches(model, run(engine, random_prompts([3]), max_tokens=2, temperature=0, logprobs=3))
    assert (ranks.kernels, ranks.fallbacks) == ("triton", [])
    assert len(recorder.replayed) == 2


@pytest.mark.parametrize(("family", "backend"), [("gemma3", on_cpp), ("qwen3_5", on_reference)])
def test_only_rank_0_needs_an_images_features(family, backend):
    model = vision_models.tiny_vision_model(family)
    ranks = Ranks(describe(model.config.get_text_config(), Tensors.of_module(model)), 4, backend)
    tower = TOWERS[family](model.model)
    tokens, inputs = vision_models.prompt_with_images(family)
    params = SamplingParams(max_tokens=vision_models.REPLY, temperature=0, logprobs=0)
    sequence = Sequence(tokens, params, images=tower.locate(tokens, inputs, lambda: inputs))
    outputs = drain(engine_for(ranks, image_encoder=ImageEncoder(tower)), [sequence])
    vision_models.assert_equals_generate(family, outputs[sequence])


@pytest.mark.parametrize("name", described.FAMILIES)
def test_each_mixer_and_each_feed_forward_needs_one_sum(name):
    model = described.oracle(name)
    blocks = 2 * model.config.num_hidden_layers
    expected = 1 + blocks  # The embedding needs one too.
    if name.startswith("nemotron_h"):
        expected = 1 + len(model.config.layers_block_type)
    elif name == "gemma4_text":
        expected += 1  # It has a second embedding.
    elif name == "gemma4_text, with experts":
        expected += blocks // 2  # Its MLP and its experts each have a norm of their own.
    for part in parts_of(described.program_of(model), 2):
        kinds = Counter(map(type, part.operations))
        assert (kinds[SumRanks], kinds[JoinRanks]) == (expected, 0)
