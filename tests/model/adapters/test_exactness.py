"""Adapters that share a batch with each other and with their base, against PEFT."""

import pytest
import torch

from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.engine.runners.fused import fused_on_cpu
from deployments.engine.sequence import LoadedAdapter, SamplingParams, Sequence
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.drafter import Drafter
from deployments.kernels.cpu.library import CpuKernels
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.reading import read_adapter
from tests.kernels.cuda.conftest import device, few_splits  # noqa: F401
from tests.kernels.cuda.decoders import checked_runner, without_trials
from tests.support import described, needs, vision_models
from tests.support.adapters import SEVEN_MATRICES, with_adapter
from tests.support.encodings import ENCODINGS, quantized_model
from tests.support.engines import assert_matches, drain, engine_for, random_prompts, record_steps
from tests.support.runners import on_cpp, on_reference

EIGHT = [
    {"r": 16, "lora_alpha": 32, "dtype": torch.bfloat16},
    {"r": 8, "target_modules": ["q_proj", "v_proj"], "dtype": torch.float16},
    {"r": 5, "use_rslora": True, "rank_pattern": {"down_proj": 33}},
    {"r": 1, "target_modules": ["k_proj", "up_proj"]},
    {
        "rank_pattern": {"layers.1.self_attn.q_proj": 7, "[qk]_proj": 2},
        "alpha_pattern": {"^model.layers.0.mlp.gate_proj": 50, "o_proj": 0.5, "proj": 99},
    },
    {"layers_to_transform": [1]},
    {"r": 3, "target_modules": ["embed_tokens", "lm_head"], "dtype": torch.bfloat16},
    {"target_modules": [*SEVEN_MATRICES, "embed_tokens", "lm_head"]},
]
GREEDY = SamplingParams(max_tokens=2, temperature=0, logprobs=3, score_prompt=True)


def saved(model, folder, settings):
    """PEFT's model for each adapter, by its folder."""
    folders = [folder / str(seed) for seed in range(len(settings))]
    return {
        each: with_adapter(model, each, seed, **settings[seed]) for seed, each in enumerate(folders)
    }


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    return saved(described.oracle("llama"), tmp_path_factory.mktemp("eight"), EIGHT)


def load(runner, folders):
    """Returns None, which stands for the base, and then each adapter."""
    slots = runner.adapter_slots
    slots.reserve_adapter_slots(len(folders))
    base = ServedBase(slots.program, "base")
    for slot, folder in enumerate(folders):
        slots.load_adapter(slot, read_adapter(folder, base))
    return [None, *(LoadedAdapter(str(folder), slot) for slot, folder in enumerate(folders))]


def results_of(engine, requests, params):
    sequences = [Sequence(prompt, params, adapter=adapter) for prompt, adapter in requests]
    outputs = drain(engine, sequences)
    assert not any(output.error for each in outputs.values() for output in each)
    return [(each, [output.score for output in outputs[each]]) for each in sequences]


def assert_one_batch_equals_peft(runner, model, oracles, prompt_length=20, **engine_settings):
    adapters = load(runner, oracles)
    engine = engine_for(runner, blocks=32, sequences=len(adapters), **engine_settings)
    steps = record_steps(engine)
    (prompt,) = random_prompts([prompt_length])
    results = results_of(engine, [(prompt, adapter) for adapter in adapters], GREEDY)

    assert max(map(len, steps)) == len(adapters)
    for oracle, result in zip([model, *oracles.values()], results, strict=True):
        assert_matches(oracle, [result])
    assert len({round(scores[0].logprob, 4) for _, scores in results}) == len(adapters)


@pytest.mark.parametrize("backend", [on_cpp, on_reference])
def test_eight_adapters_and_the_base(eight, backend):
    model = described.oracle("llama")
    assert_one_batch_equals_peft(backend(model), model, eight)


@pytest.mark.usefixtures("few_splits")
def test_eight_adapters_and_the_base_on_triton(eight, device):  # noqa: F811
    model = described.oracle("llama")
    with without_trials():
        runner = checked_runner("llama", device)
        assert_one_batch_equals_peft(runner, model, eight, prompt_length=2, plans_ahead=True)
    assert (runner.kernels, runner.fallbacks) == ("triton", [])


def every_target(model):
    """A pattern for all the embeddings and linear layers that both PEFT and Rayloom can adapt."""
    left_out = ("kv_b_proj", "mixer.out_proj")
    # In these families, PEFT takes the names of an MLP's matrices to mean the experts'.
    if model.config.model_type in ("qwen3_moe", "glm4_moe", "deepseek_v3"):
        left_out += ("gate_proj", "up_proj", "down_proj")
    kinds = torch.nn.Linear | torch.nn.Embedding
    names = [name for name, module in model.named_modules() if isinstance(module, kinds)]
    return "|".join(name for name in names if not name.endswith(left_out))


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family(name, tmp_path):
    model = described.oracle(name)
    oracles = saved(model, tmp_path, [{"r": 3, "target_modules": every_target(model)}])
    for backend in (on_cpp, on_reference):
        assert_one_batch_equals_peft(backend(model), model, oracles)


def test_an_adapter_that_tied_embeddings_share(tmp_path):
    model = described.oracle("qwen2")
    shared = {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}
    assert_one_batch_equals_peft(on_cpp(model), model, saved(model, tmp_path, [shared]))


def test_threads_share_the_work_of_one_large_adapter(tmp_path):
    model = described.oracle("llama")
    oracles = saved(model, tmp_path, [{"r": 1500, "target_modules": ["q_proj", "up_proj"]}])
    for build in needs.cpu_builds():
        assert_one_batch_equals_peft(on_cpp(model, build, threads=5), model, oracles, 3)


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_prompt_with_images(family, tmp_path):
    model = vision_models.tiny_vision_model(family)
    targets = r".*language_model.*(_proj|embed_tokens)"
    oracle = with_adapter(model, tmp_path, seed=0, target_modules=targets, task_type=None)
    tokens, inputs = vision_models.prompt_with_images(family)
    logits = oracle(input_ids=torch.tensor([tokens]), **inputs).logits[0, -1]
    logprob, token = logits.log_softmax(dim=0).max(dim=0)

    program = describe(model.config.get_text_config(), Tensors.of_module(model))
    tower = TOWERS[family](model.model)
    for library in (CpuKernels(needs.cpu_builds()[0], 1), None):
        runner = fused_on_cpu(program, library)
        _, adapter = load(runner, [tmp_path])
        images = tower.locate(tokens, inputs, lambda: inputs)
        sequence = Sequence(tokens, GREEDY, images=images, adapter=adapter)
        first, _ = drain(engine_for(runner, image_encoder=ImageEncoder(tower)), [sequence])[
            sequence
        ]
        assert first.token == token
        assert first.score.logprob == pytest.approx(logprob.item(), abs=1e-3)


@pytest.mark.parametrize("reordered", [False, True])
def test_a_base_whose_matrices_are_quantized_in_several_ways(tmp_path, reordered):
    model, program = quantized_model("llama", list(ENCODINGS.values()), reordered)
    oracles = saved(model, tmp_path, [EIGHT[0], EIGHT[-1]])
    for library in (CpuKernels(needs.cpu_builds()[0], 1), None):
        assert_one_batch_equals_peft(fused_on_cpu(program, library), model, oracles)


def test_nothing_around_a_request_changes_a_bit_on_the_cpp_kernels(eight):
    model = described.oracle("llama")
    # The penalty makes replies repeat themselves, so that speculation has something to guess.
    params = SamplingParams(max_tokens=24, temperature=0.5, repetition_penalty=0.5, logprobs=2)
    runner = on_cpp(model)
    prompts = random_prompts([1, 9], shared=33)
    requests = [(prompt, adapter) for prompt in prompts for adapter in load(runner, eight)]

    def outcome(engine, requests=requests):
        return [(each.tokens, scores) for each, scores in results_of(engine, requests, params)]

    alone = [outcome(engine_for(runner), [request])[0] for request in requests]
    for build in needs.cpu_builds():
        other = on_cpp(model, build, threads=3)
        load(other, eight)
        assert outcome(engine_for(other)) == alone

    cached = engine_for(runner, step_tokens=13)
    hits = [each.cached_tokens for each, _ in results_of(cached, requests, params)]
    assert hits == [0] * 9 + [32] * 9
    assert outcome(cached) == alone

    tight = engine_for(runner, blocks=14, sequences=8)
    assert outcome(tight) == alone
    assert tight.scheduler.preemptions > 0

    draft_model = DraftModel(on_cpp(model), runner, cache_blocks=256, step_tokens=512)
    draft_model.relative_cost = 0.1
    for drafter in (Drafter("cpu", None), Drafter("cpu", draft_model)):
        speculating = engine_for(runner, sequences=2, drafter=drafter)
        assert outcome(speculating) == alone
        assert speculating.confirmed > 0
