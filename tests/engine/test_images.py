"""On the fused runner, prompts with images share batches and the prefix cache with all others."""

import functools
import threading

import pytest

from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.engine.runners.fused import fused_on_cpu
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cpu.library import CpuKernels
from tests.support import needs
from tests.support.engines import (
    drain,
    engine_for,
    holds_nothing,
    record_steps,
    rows_in,
    run_with_preemptions,
)
from tests.support.vision_models import (
    REPLY,
    assert_equals_generate,
    prompt_with_images,
    tiny_vision_model,
)

GREEDY = SamplingParams(max_tokens=REPLY, temperature=0, logprobs=0)


@functools.cache
def parts_of(family, backend):
    model = tiny_vision_model(family)
    program = describe(model.config.get_text_config(), Tensors.of_module(model))
    library = CpuKernels(needs.cpu_builds()[0], threads=1) if backend == "cpp" else None
    return fused_on_cpu(program, library), TOWERS[family](model.model)


class PunctualEncoder(ImageEncoder):
    """Each job is ready by the next step, so that the steps do not depend on timing."""

    def start(self, sequence, threads):
        piece = super().start(sequence, threads)
        self.wait(None)
        return piece


def new_engine(family, backend="cpp", encoder=PunctualEncoder, **options):
    runner, tower = parts_of(family, backend)
    return engine_for(runner, image_encoder=encoder(tower), **options)


def with_images(engine, family, seed=1, before=(), after=(), scope=""):
    prompt = prompt_with_images(family, seed)
    tokens = [*before, *prompt.tokens, *after]
    images = engine.image_encoder.tower.locate(tokens, prompt.inputs, lambda: prompt.inputs)
    return Sequence(tokens, GREEDY, cache_scope=scope, images=images)


def scores(outputs):
    return [(output.token, output.score) for output in outputs]


@pytest.mark.parametrize("backend", ["reference", "cpp"])
@pytest.mark.parametrize("family", TOWERS)
def test_images_equal_generate_in_any_chunks_beside_text_and_other_images(family, backend):
    # The text is just long enough to go on until every image has had its reply.
    for step_tokens, plans_ahead, text_tokens in ((512, False, 24), (7, True, 37), (20, False, 25)):
        engine = new_engine(family, backend, step_tokens=step_tokens, plans_ahead=plans_ahead)
        steps = record_steps(engine)
        text = Sequence([5, 6], SamplingParams(max_tokens=text_tokens))
        # These images have the same placeholder tokens, so only their hashes keep them apart.
        other = with_images(engine, family, seed=2)
        asked = [with_images(engine, family), with_images(engine, family)]
        outputs = drain(engine, [text, other, *asked])
        for sequence in asked:
            assert_equals_generate(family, outputs[sequence])
        assert any({text, asked[0]} <= {chunk.sequence for chunk in step} for step in steps)
        # Gemma's image of 16 tokens stays whole, beside the three sequences that may be decoding.
        assert max(map(rows_in, steps)) <= max(step_tokens, 19 if family == "gemma3" else 0)


@pytest.mark.parametrize("family", TOWERS)
def test_the_next_turn_encodes_no_image_and_gives_the_same_bits(family):
    engine = new_engine(family)
    first = with_images(engine, family)
    drain(engine, [first])
    encoded = engine.image_encoder.encoded
    reply = first.tokens[first.prompt_length :]
    second = with_images(engine, family, after=[*reply, 60, 61])
    outputs = drain(engine, [second])
    assert engine.image_encoder.encoded == encoded == len(first.images.pieces)
    assert second.cached_tokens >= 32

    cold = new_engine(family)
    (expected,) = drain(cold, [with_images(cold, family, after=[*reply, 60, 61])]).values()
    assert scores(outputs[second]) == scores(expected)


def test_an_image_after_other_text_is_not_encoded_again_except_for_another_scope():
    engine = new_engine("gemma3")
    counts = []
    for options in ({}, {"before": [70, 71]}, {"scope": "another key"}):
        drain(engine, [with_images(engine, "gemma3", **options)])
        counts.append(engine.image_encoder.encoded)
    assert counts == [2, 2, 4]


def test_a_request_that_leaves_stops_the_encoding_of_its_tiles():
    engine = new_engine("smolvlm")
    sequence = with_images(engine, "smolvlm")
    engine.scheduler.add(sequence)
    while engine.image_encoder.encoded < 2:
        engine.step()
    engine.scheduler.remove(sequence)
    drain(engine, [Sequence([5], GREEDY)])
    assert (engine.image_encoder.encoded, len(sequence.images.pieces)) == (2, 8)


@pytest.mark.parametrize("client_leaves", [False, True])
def test_text_goes_on_while_a_slow_image_is_encoded(client_leaves):
    engine = new_engine("qwen3_5", encoder=ImageEncoder)
    blocks = engine.image_encoder.tower._model.visual.blocks
    entered = threading.Event()
    may_go_on = threading.Event()
    completed = []

    def stall(*_):
        entered.set()
        assert may_go_on.wait(60)

    image = with_images(engine, "qwen3_5")
    text = Sequence([5, 6], GREEDY)
    with (
        blocks[0].attn.register_forward_hook(stall),
        blocks[0].register_forward_hook(lambda *_: completed.append(True)),
    ):
        engine.scheduler.add(image)
        while not entered.is_set():
            engine.step()
        engine.scheduler.add(text)
        while text in engine.scheduler:
            engine.step()
        assert (text.output_length, completed) == (REPLY, [])

        if client_leaves:
            engine.scheduler.remove(image)
        outputs = engine.step()
        may_go_on.set()
        while not engine.idle:
            outputs += engine.step()
    if client_leaves:
        assert (outputs, completed) == ([], [])
    else:
        assert_equals_generate("qwen3_5", outputs)


def test_as_on_a_gpu_only_the_pixels_are_made_on_another_thread(monkeypatch):
    engine = new_engine("gemma3", encoder=ImageEncoder, plans_ahead=True)
    tower = engine.image_encoder.tower
    prompt = prompt_with_images("gemma3")
    threads = {}

    def noting(name, function):
        def noted(*arguments):
            threads[name] = threading.current_thread()
            return function(*arguments)

        return noted

    monkeypatch.setattr(tower, "is_on_cpu", False)
    monkeypatch.setattr(tower, "encode", noting("tower", tower.encode))
    images = tower.locate(prompt.tokens, prompt.inputs, noting("pixels", lambda: prompt.inputs))
    (outputs,) = drain(engine, [Sequence(prompt.tokens, GREEDY, images=images)]).values()
    assert_equals_generate("gemma3", outputs)
    assert threads["pixels"] is not threads["tower"] is threading.current_thread()


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
@pytest.mark.parametrize("plans_ahead", [False, True])
def test_a_preempted_image_prompt_goes_on_as_before(family, plans_ahead):
    engine = new_engine(family, step_tokens=9, plans_ahead=plans_ahead)
    sequence = with_images(engine, family)
    outputs = run_with_preemptions(engine, sequence, at=(10, sequence.prompt_length + 2))
    assert_equals_generate(family, outputs)
    assert holds_nothing(engine.scheduler)


@pytest.mark.parametrize("plans_ahead", [False, True])
def test_a_bad_image_fails_only_its_own_request(plans_ahead):
    def unreadable():
        raise OSError("the image cannot be read")

    engine = new_engine("gemma3", plans_ahead=plans_ahead)
    prompt = prompt_with_images("gemma3", seed=2)
    images = engine.image_encoder.tower.locate(prompt.tokens, prompt.inputs, unreadable)
    bad = Sequence(prompt.tokens, GREEDY, images=images)
    good = with_images(engine, "gemma3")
    outputs = drain(engine, [bad, good])
    assert_equals_generate("gemma3", outputs[good])
    assert [output.error for output in outputs[bad]] == ["OSError: the image cannot be read"]


def test_a_prompt_with_too_few_image_tokens_is_refused():
    _, tower = parts_of("gemma3", "reference")
    prompt = prompt_with_images("gemma3")
    with pytest.raises(ValueError, match="has 16 image tokens, and the images need 32"):
        tower.locate(prompt.tokens[:28], prompt.inputs, dict)
