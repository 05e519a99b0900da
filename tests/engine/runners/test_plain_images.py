"""On the plain runner, a prompt with images is prefilled in chunks, and equals `generate`."""

import functools

import pytest
import torch

from deployments.engine.runners.select import transformers_runner
from deployments.engine.sequence import SamplingParams, Sequence
from tests.support.engines import drain, engine_for, record_steps, rows_in, run_with_preemptions
from tests.support.vision_models import (
    FAMILIES,
    REPLY,
    assert_equals_generate,
    prompt_with_images,
    tiny_vision_model,
)

# The most tokens that attend to each other in both directions, and so must share a step.
INDIVISIBLE = {"gemma3": 16, "paligemma": len(prompt_with_images("paligemma").tokens)}


@functools.cache
def runner_for(family):
    return transformers_runner(tiny_vision_model(family), paged=False)


def greedy_sequence(family):
    return prompt_with_images(family).sequence(max_tokens=REPLY, temperature=0, logprobs=0)


@pytest.mark.parametrize("step_tokens", [7, 20])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_image_prompt_keeps_to_the_step_budget_and_equals_generate(family, step_tokens):
    engine = engine_for(runner_for(family), 32, 4, step_tokens)
    steps = record_steps(engine)
    for outputs in drain(engine, [greedy_sequence(family), greedy_sequence(family)]).values():
        assert_equals_generate(family, outputs)
    # One more token is allowed beside an indivisible piece, for the sequence that is decoding.
    assert max(map(rows_in, steps)) <= max(step_tokens, INDIVISIBLE.get(family, 0) + 1)


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
@pytest.mark.parametrize("overlap", [False, True])
def test_a_preempted_image_prompt_is_prefilled_again(family, overlap):
    engine = engine_for(runner_for(family), 32, 4, 9, overlap)
    sequence = greedy_sequence(family)
    outputs = run_with_preemptions(engine, sequence, at=(10, sequence.prompt_length + 2))
    assert_equals_generate(family, outputs)


@pytest.mark.parametrize(("family", "pieces"), [("idefics3", 8), ("llava", 2), ("qwen2_vl", 2)])
def test_a_step_encodes_only_the_images_or_tiles_that_it_reaches(family, pieces, monkeypatch):
    model = tiny_vision_model(family)
    engine = engine_for(transformers_runner(model, paged=False), 32, 4, 4)
    steps = record_steps(engine)
    encoded_in = []
    encode = model.model.get_image_features

    @functools.wraps(encode)
    def encode_and_record(*arguments, **options):
        encoded_in.append(len(steps))
        return encode(*arguments, **options)

    monkeypatch.setattr(model.model, "get_image_features", encode_and_record)
    drain(engine, [greedy_sequence(family)])
    assert len(encoded_in) == len(set(encoded_in)) == pieces


def unreadable():
    raise OSError("the image cannot be read")


def with_pixels(*shape):
    return lambda: {"pixel_values": torch.ones(shape)}


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    ("media", "cause"),
    [
        (unreadable, "OSError: the image cannot be read"),
        (with_pixels(2, 3, 8, 8), "image size"),
        (with_pixels(1, 3, 16, 16), "do not match"),
        (with_pixels(3, 3, 16, 16), "do not match"),
    ],
    ids=["callback", "vision tower", "too few images", "too many images"],
)
def test_a_bad_image_fails_only_its_own_request(media, cause, overlap):
    engine = engine_for(runner_for("llava"), 32, 4, 400, overlap)
    before, bad, after = (greedy_sequence("llava") for _ in range(3))
    bad.own_state.media = media
    bad.score_prompt = True
    text = Sequence([5, 6], SamplingParams(REPLY))
    outputs = drain(engine, [before, bad, text, after])
    assert_equals_generate("llava", outputs[before])
    assert_equals_generate("llava", outputs[after])
    assert [output.error for output in outputs[text]] == [None] * REPLY
    (failure,) = outputs[bad]
    assert cause in failure.error
    assert (bad.prompt_scores, engine.fatal_error) == ([], None)
