"""Loading a model from a GGUF file: its defaults, and the causes of each refusal."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from deployments.config import ModelConfig
from deployments.contracts.requests import GenerationRequest, Sampling
from deployments.model.checkpoint.download import fetch
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.inspection import task_of
from deployments.model.checkpoint.stored import open_model
from deployments.model.generate.loading import load_model
from tests.support import needs
from tests.support.gguf_files import contents, path_of, write
from tests.support.replies import finish


def load(path, **settings):
    config = ModelConfig(name=str(path), kv_cache_gb=0.001, **settings)
    return load_model(config, fetch(config))


@pytest.fixture(scope="module")
def qwen3():
    return contents(path_of("qwen3"))


def test_the_file_gives_the_context_the_sampling_defaults_and_every_end_token():
    needs.cpu_builds()
    model = load(path_of("qwen3"), draft_model=str(path_of("qwen2")))
    (plan,) = map(finish, model.admission.plan(GenerationRequest([[5]], Sampling())))
    params = plan.params
    assert (params.temperature, params.top_p, params.top_k) == (0.6, 0.95, 20)
    ends = {model.vocabulary.piece(token_id) for token_id in params.stop_token_ids}
    assert ends == {b"<|endoftext|>", b"<|im_end|>"}
    assert model.admission.limits.context == 512
    assert task_of(path_of("qwen3")) == "generate"


@pytest.mark.parametrize("name", ["llama", "gemma3_text", "qwen3_5_moe_text"])
def test_a_rebuilt_config_passes_the_check_against_transformers(name):
    assert load(path_of(name)).engine.runner.name == "fused"


@pytest.mark.parametrize("kept", [6, 30, 2000, 20_000, -40])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = tmp_path / "m.gguf"
    path.write_bytes(path_of("qwen3").read_bytes()[:kept])
    with pytest.raises(LoadError, match=r"m\.gguf is truncated"):
        load(path)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"", "is not a GGUF file"),
        (b"version https://git-lfs", "is not a GGUF file"),
        (b"GGUF\0\0\0\3" + bytes(16), "not a little-endian GGUF file"),
        (b"GGUF\3\0\0\0" + b"\xff" * 64, "is truncated"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, start, words):
    (tmp_path / "m.gguf").write_bytes(start)
    with pytest.raises(LoadError, match=words):
        load(tmp_path / "m.gguf")


def test_the_trouble_with_a_split_set_is_named(tmp_path, qwen3):
    write(tmp_path / "m.gguf", *qwen3, split_max_tensors=5)
    first, second, third = sorted(tmp_path.iterdir())
    with pytest.raises(LoadError, match=f"not the first shard of its model. Give {first.name}"):
        load(second)
    second.replace(third)
    with pytest.raises(LoadError, match=f"lacks the shard {second.name}"):
        load(first)
    second.write_bytes(first.read_bytes())
    with pytest.raises(LoadError, match=f"the shard {second.name} does not belong"):
        load(first)
    with pytest.raises(LoadError, match="one of 3 shards, but its name does not say"):
        load(first.rename(tmp_path / "renamed.gguf"))


UP = "blk.0.ffn_up.weight"
TOO_TALL = (np.zeros((48, 32), np.float16), Type.F16)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({UP: None}, f"lacks the tensor {UP}"),
        ({"token_embd.weight": None}, "lacks the tensor token_embd.weight"),
        ({UP: TOO_TALL}, rf"shape is wrong for {UP} \(\[48, 32\], not \[32, 32\]\)"),
        ({"blk.1.ffn_up.weight": TOO_TALL}, "no place for blk.1.ffn_up.weight"),
        ({UP: (np.zeros((32, 18), np.uint8), Type.IQ4_NL)}, f"{UP} in the type IQ4_NL"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, qwen3, changed, words):
    metadata, tensors = qwen3
    tensors = {name: tensor for name, tensor in (tensors | changed).items() if tensor}
    with pytest.raises(LoadError, match=words):
        load(write(tmp_path / "m.gguf", metadata, tensors))


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"general.architecture": "deepseek2"}, "architecture deepseek2, which is not supported"),
        ({"general.architecture": "clip"}, "mmproj"),
        ({"general.type": "adapter"}, "is a LoRA adapter"),
        ({"qwen3.pooling_type": 3}, "embeds or reranks"),
        ({"qwen3.block_count": None}, "lacks qwen3.block_count"),
        ({"qwen3.attention.head_count": "four"}, "metadata that is not valid"),
        ({"qwen3.rope.scaling.type": "longrope"}, "longrope scaling of RoPE is not supported"),
        ({"qwen3.rope.dimension_count": 8}, "only a part of each head"),
        ({"tokenizer.ggml.model": "t5"}, "tokenizer is of the kind t5"),
        ({"tokenizer.ggml.pre": "kimi-k2"}, "pre-tokenizer kimi-k2 is not supported"),
    ],
)
def test_a_setting_that_is_not_served_is_named(tmp_path, qwen3, changed, words):
    metadata, tensors = qwen3
    metadata = {key: value for key, value in (metadata | changed).items() if value is not None}
    with pytest.raises(LoadError, match=rf"m\.gguf .*{words}"):
        open_model(write(tmp_path / "m.gguf", metadata, tensors)).load_tokenizer()
