"""The context of a model whose RoPE is scaled."""

import json

import pytest
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from deployments.config import ModelConfig
from deployments.engine.runners.select import transformers_runner
from deployments.model.checkpoint.errors import LoadError
from deployments.model.generate.building import wanted_context
from tests.model.checkpoint.test_dry_run import load, refusal
from tests.support import gguf_files, models
from tests.support.engines import assert_matches, engine_for, random_prompts, run
from tests.support.runners import on_reference

ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 32}
PAST_THE_OLD_LIMIT = random_prompts([120])


def context_of(family, max_context=None, **settings):
    config = AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    return wanted_context(ModelConfig(name="m", max_context=max_context), config)


def assert_exact_to_the_end(engine, oracle):
    greedy = {"temperature": 0, "logprobs": 3, "score_prompt": True}
    assert_matches(oracle, run(engine, PAST_THE_OLD_LIMIT, max_tokens=8, **greedy))


@pytest.mark.parametrize(
    ("family", "stated", "rope", "context"),
    [
        ("qwen3", 40960, YARN | {ORIGINAL: 32768}, 131072),
        ("qwen2", 32768, {"type": "yarn", "factor": 2}, 65536),
        ("qwen3", 40960, YARN | {"factor": 1.0, ORIGINAL: 32768}, 40960),
        ("qwen3", 40960, YARN | {"factor": None, ORIGINAL: 32768}, 40960),
        ("gpt_oss", 131072, YARN | {"factor": 32.0, ORIGINAL: 4096}, 131072),
        ("deepseek_v3", 163840, YARN | {"factor": 40.0, ORIGINAL: 4096}, 163840),
        ("gemma3_text", 32, YARN, 128),
        ("gemma3_text", 131072, {"rope_type": "linear", "factor": 8.0}, 131072),
        ("llama", 16384, {"rope_type": "linear", "factor": 4.0}, 16384),
        ("llama", 4096, {"rope_type": "dynamic", "factor": 4.0}, 4096),
    ],
)
def test_only_yarn_makes_the_context_grow_and_only_once(family, stated, rope, context):
    assert context_of(family, max_position_embeddings=stated, rope_scaling=rope) == context


def test_an_operator_may_ask_for_what_linear_scaling_adds():
    settings = {"max_position_embeddings": 32, "rope_scaling": {"type": "linear", "factor": 4.0}}
    assert context_of("llama", max_context=128, **settings) == 128
    with pytest.raises(LoadError, match="up to 128 tokens"):
        context_of("llama", max_context=129, **settings)


def save_with_yarn(model, folder, key="rope_parameters"):
    model.save_pretrained(folder)
    models.small_tokenizer().save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    theta = {"rope_theta": config.pop("rope_parameters")["rope_theta"]}
    config |= {key: YARN | theta} if key == "rope_parameters" else {key: YARN} | theta
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32}))


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_positions_past_the_old_limit_are_exact_on_every_runner(tmp_path, key):
    save_with_yarn(models.tiny("qwen3", vocab_size=1024), tmp_path, key)
    assert "up to 128 tokens" in refusal(tmp_path, max_context=129)
    loaded = load(tmp_path)
    assert (loaded.admission.limits.context, loaded.engine.runner.name) == (128, "fused")

    def pretrained():
        options = {"dtype": "float32", "attn_implementation": "eager"}
        return AutoModelForCausalLM.from_pretrained(tmp_path, **options).requires_grad_(False)

    assert_exact_to_the_end(loaded.engine, pretrained())
    for runner in (on_reference(pretrained()), transformers_runner(pretrained())):
        assert_exact_to_the_end(engine_for(runner), pretrained())


def test_a_gguf_files_context_grows_too(tmp_path):
    metadata, tensors = gguf_files.contents(gguf_files.path_of("qwen2"))
    path = gguf_files.write(tmp_path / "m.gguf", metadata | {"qwen2.context_length": 8}, tensors)
    loaded = load(path)
    assert loaded.admission.limits.context == 64 * 8
    assert_exact_to_the_end(loaded.engine, gguf_files.original("qwen2").float())


def test_an_embedding_models_context_grows_too(tmp_path):
    config = AutoConfig.for_model("qwen3", **models.TINY_SIZES | {"vocab_size": 1024})
    save_with_yarn(AutoModel.from_config(config), tmp_path)
    (tmp_path / "modules.json").write_text("[]")
    assert "up to 128 tokens" in refusal(tmp_path, max_context=129)
