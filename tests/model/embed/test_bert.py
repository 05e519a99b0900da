"""BERT's layers on the C++ kernels give what transformers gives for each input alone."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from deployments.config import ModelConfig
from deployments.kernels.cpu.library import CpuKernels
from deployments.model.checkpoint.download import fetch
from deployments.model.embed.bert import MODEL_TYPES, has_bert_layers, use_kernels
from deployments.model.embed.loading import load_encoder
from tests.support import models, needs

PAD = 1
SIZES = models.TINY_SIZES | {"hidden_size": 96, "num_attention_heads": 2, "intermediate_size": 160}
# Around the edges of a tile of keys, a vector of queries and a block of rows.
LENGTHS = [1, 7, 8, 9, 16, 17, 96, 2, 200]


@pytest.fixture(params=[0, -1], ids=["widest", "narrowest"])
def build(request):
    return needs.cpu_builds()[request.param]


def config_of(model_type, **settings):
    return AutoConfig.for_model(model_type, **SIZES | {"pad_token_id": PAD} | settings)


def on_kernels(model, build):
    changed = copy.deepcopy(model)
    use_kernels(changed, CpuKernels(build, 1), most_threads=2)
    return changed


def inputs_of(lengths):
    chance = random.Random(0)
    return [chance.choices(range(3, SIZES["vocab_size"]), k=length) for length in lengths]


@torch.inference_mode()
def run(model, inputs):
    width = max(map(len, inputs))
    token_ids = torch.tensor([each + [PAD] * (width - len(each)) for each in inputs])
    return model(token_ids, attention_mask=token_ids != PAD, token_type_ids=token_ids % 2)[0]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_each_input_of_a_batch_gets_the_states_that_transformers_gives_it_alone(model_type, build):
    model = models.randomised(AutoModel.from_config(config_of(model_type)))
    inputs = inputs_of(LENGTHS)
    for token_ids, states in zip(inputs, run(on_kernels(model, build), inputs), strict=True):
        (expected,) = run(model, [token_ids])
        torch.testing.assert_close(states[: len(token_ids)], expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_reranker_gives_the_same_scores(model_type, attention, build):
    config = config_of(model_type, num_labels=1, intermediate_size=512)
    model = AutoModelForSequenceClassification.from_config(config, attn_implementation=attention)
    model = models.randomised(model)
    inputs = inputs_of([5, 40, 9])
    scores = run(on_kernels(model, build), inputs)
    torch.testing.assert_close(scores, run(model, inputs), atol=2e-5, rtol=0)


def test_states_depend_neither_on_the_batch_nor_on_threads(build, monkeypatch):
    model = on_kernels(models.randomised(AutoModel.from_config(config_of("bert"))), build)
    inputs = inputs_of(LENGTHS)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    together = run(model, inputs)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    with ThreadPoolExecutor(4) as pool:
        apart = pool.map(lambda token_ids: run(model, [token_ids])[0], inputs)
    for states, alone in zip(together, apart, strict=True):
        assert torch.equal(states[: len(alone)], alone)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("mpnet", {}),
        ("bert", {"is_decoder": True}),
        ("bert", {"hidden_act": "gelu_new"}),
        ("bert", {"hidden_size": 48, "num_attention_heads": 1}),
        ("bert", {"intermediate_size": 80}),
        ("bert", {"num_attention_heads": 4}),
    ],
)
def test_other_layers_stay_with_transformers(model_type, settings):
    assert has_bert_layers(config_of("bert"))
    assert not has_bert_layers(config_of(model_type, **settings))


@pytest.mark.parametrize(
    ("name", "task"), [(models.EMBEDDER, "embed"), (models.RERANKER, "rerank")]
)
def test_real_models_load_onto_the_kernels_and_count_all_their_weights(name, task):
    config = ModelConfig(name=name, num_threads=1)
    loaded = load_encoder(config, fetch(config).folder, task)
    assert loaded.kernels == needs.cpu_builds()[0]
    # Each has 22.7 million float32 weights.
    assert 90e6 < loaded.weight_bytes < 92e6
