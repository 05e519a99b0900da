"""`rayloom check` on sources: what it finds, that a load agrees, and that no weight is fetched."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from deployments.config import ModelConfig
from deployments.model.checkpoint.described import describe_config
from deployments.model.checkpoint.download import fetch
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf import header
from deployments.model.checkpoint.inspection import task_of
from deployments.model.dry_run import Verdict, dry_run
from deployments.model.embed.loading import load_encoder
from deployments.model.generate.loading import load_model
from tests.support import adapters, described, gguf_files, models

NAME = "org/model"
WEIGHTS = (".safetensors", ".bin", ".gguf")
SMALL_CACHE = {"kv_cache_gb": 0.01}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder of tiny checkpoints. Each is sound, and the first is in shards."""
    root = tmp_path_factory.mktemp("checkpoints")
    tokenizer = models.small_tokenizer()
    size = {"vocab_size": len(tokenizer)}
    qwen = models.tiny("qwen3", **size)
    qwen.save_pretrained(root / "qwen3", max_shard_size="250KB")
    adapters.with_adapter(qwen, root / "adapter", seed=0)
    models.tiny("gpt2", **size).save_pretrained(root / "gpt2")
    described.save_with_tokenizer("lfm2", root / "hybrid")
    bert = AutoConfig.for_model("bert", **models.TINY_SIZES | size)
    AutoModel.from_config(bert).save_pretrained(root / "embedder")
    bert.num_labels = 1
    AutoModelForSequenceClassification.from_config(bert).save_pretrained(root / "reranker")
    for name in ("qwen3", "gpt2", "embedder", "reranker"):
        tokenizer.save_pretrained(root / name)
    return root


def publish(hub, folder, name=NAME):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.publish(name, files)
    return name


def check(source, **settings):
    return dry_run([ModelConfig(name="m", source=str(source), **settings)])


def refusal(source, **settings):
    """The cause of the only fault, which is the model's or else its adapter's."""
    *others, last = check(source, **settings)
    assert [each.verdict for each in others] == [Verdict.NO_FAULT] * len(others)
    assert last.verdict is Verdict.CANNOT_LOAD, last
    return last.detail


def load(source, **settings):
    config = ModelConfig(name="m", source=str(source), **SMALL_CACHE | settings)
    checkpoint = fetch(config)
    task = task_of(checkpoint.folder)
    if task == "generate":
        return load_model(config, checkpoint)
    return load_encoder(config, checkpoint.folder, task)


def assert_no_weights_were_fetched(hub):
    assert [name for name in hub.sent if name.endswith(WEIGHTS)] == []


def without(pattern):
    def remove(folder):
        for path in folder.glob(pattern):
            path.unlink()

    return remove


def with_json(name, **changes):
    def change(folder):
        path = folder / name
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


def with_config(**changes):
    return with_json("config.json", **changes)


def unchanged(folder):
    pass


FAULTS = [
    ("qwen3", without("config.json"), {}, "has no config.json"),
    ("qwen3", without("model*"), {}, "has no weights"),
    ("qwen3", without("*index.json"), {}, "has no weights"),
    ("qwen3", without("model-00002*"), {}, "lacks the shard model-00002"),
    ("qwen3", with_json("model.safetensors.index.json", weight_map=[]), {}, "index of shards"),
    ("qwen3", without("tokenizer*"), {}, "has no tokenizer"),
    ("embedder", without("tokenizer.json"), {}, "has no tokenizer"),
    ("gpt2", with_config(model_type="not_yet_invented"), {}, "not_yet_invented"),
    ("gpt2", with_config(model_type="t5"), {}, "encoder-decoder"),
    ("gpt2", with_config(model_type="vit"), {}, "not a causal language model"),
    ("qwen3", with_config(quantization_config={"load_in_4bit": True}), {}, "bitsandbytes"),
    ("gpt2", unchanged, {"quantization": "int8"}, "cannot be served with quantization: int8"),
    ("qwen3", unchanged, {"max_context": 513}, "up to 512 tokens"),
    ("qwen3", unchanged, {"chat_template": "{% if %}"}, "chat_template, line 1"),
    ("hybrid", unchanged, {"speculation": "always"}, "needs a paged cache"),
    ("embedder", unchanged, {"max_context": 513}, "up to 512 tokens"),
    ("embedder", unchanged, {"quantization": "int8"}, "only for models that generate"),
]


@pytest.mark.parametrize(("name", "spoil", "settings", "words"), FAULTS)
def test_a_fault_is_found_in_a_folder_and_on_the_hub_as_a_load_finds_it(
    hub, saved, tmp_path, name, spoil, settings, words
):
    folder = shutil.copytree(saved / name, tmp_path / "model")
    spoil(folder)
    assert words in refusal(folder, **settings)
    assert words in refusal(publish(hub, folder), **settings)
    assert_no_weights_were_fetched(hub)
    with pytest.raises((LoadError, ValueError), match=words):
        load(folder, **settings)


@pytest.mark.parametrize("name", ["qwen3", "gpt2", "embedder", "reranker"])
def test_a_sound_model_passes_in_a_folder_and_on_the_hub(hub, saved, name):
    (in_folder,) = check(saved / name, max_context=512)
    assert str(in_folder) == "m: no fault found"
    (on_hub,) = check(publish(hub, saved / name))
    assert (on_hub.verdict, "not downloaded" in on_hub.detail) == (Verdict.NO_FAULT, True)
    assert_no_weights_were_fetched(hub)


@pytest.mark.parametrize("name", ["gpt2", "hybrid", "embedder"])
def test_tensors_that_are_at_hand_are_compared_with_the_model(saved, tmp_path, name):
    path = shutil.copytree(saved / name, tmp_path / "model") / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    first = min(tensors)
    safetensors.torch.save_file(tensors | {first: torch.zeros(3)}, path)
    assert "the shape is wrong" in refusal(path.parent)
    path.write_bytes(path.read_bytes()[:-1])
    assert "model.safetensors cannot be read" in refusal(path.parent)


def test_the_ranks_must_divide_the_model(hub, saved):
    for source in (saved / "qwen3", publish(hub, saved / "qwen3")):
        assert "3 ranks do not divide" in refusal(source, tensor_parallel=3)
    assert check(NAME, num_gpus=4)[0].verdict is Verdict.NO_FAULT
    assert "tensor_parallel needs the fused runner" in refusal(saved / "gpt2", tensor_parallel=2)
    assert_no_weights_were_fetched(hub)


@pytest.mark.parametrize("family", described.FAMILIES)
def test_a_config_alone_gives_the_program_that_the_weights_do(family):
    def outline(program):
        return [(type(operation), operation.width) for operation in program.operations]

    model = described.tiny_model(family)
    assert outline(describe_config(model.config)) == outline(described.program_of(model))


@pytest.mark.parametrize("lists_commits", [True, False])
def test_a_source_that_is_missing_or_closed_cannot_load(hub, saved, tmp_path, lists_commits):
    hub.lists_commits = lists_commits
    publish(hub, saved / "gpt2")
    assert "no such folder" in refusal(tmp_path / "absent")
    assert "no such file" in refusal(tmp_path / "absent.gguf")
    assert "no such folder or Hugging Face repository" in refusal("org/absent")
    assert "has no revision 'v2'" in refusal(NAME, revision="v2")
    assert "has no revision" in refusal(NAME, revision="a" * 40)
    hub.gated = {NAME}
    assert "is gated" in refusal(NAME)
    hub.gated = set()
    assert check(NAME)[0].verdict is Verdict.NO_FAULT
    hub.gated = {NAME}
    assert "is gated" in refusal(NAME)  # Its settings are cached by now.


@pytest.mark.parametrize("failure", [400, "offline"])
def test_a_hub_that_fails_is_no_fault_of_the_model(hub, saved, monkeypatch, failure):
    fetch(ModelConfig(name=publish(hub, saved / "gpt2", "org/cached")))
    publish(hub, saved / "gpt2")
    hub.failure = failure
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", failure == "offline")
    adapter = {"name": "a", "source": str(saved / "adapter")}
    assert [each.verdict for each in check(NAME, adapters=[adapter])] == [
        Verdict.COULD_NOT_TELL
    ] * 2
    assert check(saved / "qwen3", draft_model=NAME)[0].verdict is Verdict.COULD_NOT_TELL
    assert str(check("org/cached")[0]) == "m: no fault found"


def test_a_checked_model_is_then_downloaded_whole(hub, saved):
    check(publish(hub, saved / "qwen3"))
    folder = fetch(ModelConfig(name=NAME)).folder
    assert {path.name for path in folder.iterdir()} == {p.name for p in (saved / "qwen3").iterdir()}


def test_a_draft_model_is_checked_against_its_model(hub, saved, tmp_path):
    model = saved / "qwen3"
    draft = publish(hub, model)
    assert check(model, draft_model=draft)[0].verdict is Verdict.NO_FAULT
    assert_no_weights_were_fetched(hub)
    assert "draft_model: there is no such" in refusal(model, draft_model="org/absent")
    assert "works only on a CPU" in refusal(model, draft_model=draft, num_gpus=1)
    assert "has recurrent layers" in refusal(model, draft_model=str(saved / "hybrid"))
    assert "needs the fused runner" in refusal(saved / "gpt2", draft_model=draft)
    other_vocabulary = str(gguf_files.path_of("llama"))
    assert "different vocabulary" in refusal(model, draft_model=other_vocabulary)


def test_an_adapter_is_checked_against_its_model(hub, saved, tmp_path):
    def with_adapter(source):
        return {"adapters": [{"name": "a", "source": str(source)}]}

    model = saved / "qwen3"
    adapter = saved / "adapter"
    for source in (adapter, publish(hub, adapter)):
        assert [each.verdict for each in check(model, **with_adapter(source))] == [
            Verdict.NO_FAULT
        ] * 2
    assert "no such folder" in refusal(model, **with_adapter(tmp_path / "absent"))
    assert "not a PEFT adapter" in refusal(model, **with_adapter(model))
    assert "needs the fused runner" in refusal(saved / "gpt2", **with_adapter(adapter))
    assert "Only a model that generates" in refusal(saved / "embedder", **with_adapter(adapter))
    assert "different base" in refusal(gguf_files.path_of("qwen3"), **with_adapter(adapter))
    dora = shutil.copytree(adapter, tmp_path / "dora")
    with_json("adapter_config.json", use_dora=True)(dora)
    assert "DoRA" in refusal(model, **with_adapter(publish(hub, dora, "org/dora")))
    assert_no_weights_were_fetched(hub)


def test_a_gguf_file_on_the_hub_is_judged_by_the_start_of_each_shard(hub, tmp_path, monkeypatch):
    metadata, tensors = gguf_files.contents(gguf_files.path_of("llama"))
    gguf_files.write(tmp_path / "m-Q8_0.gguf", metadata, tensors, split_max_tensors=12)
    gguf_files.write(tmp_path / "m-F16.gguf", metadata | {"general.architecture": "rwkv7"}, tensors)
    files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    hub.publish(NAME, files | {"m-Q4_0.gguf": b"<html>"})
    monkeypatch.setattr(header, "GGUF_HEADER_BYTES", 12_000)
    monkeypatch.setattr(header, "_LATER_SHARD_HEADER_BYTES", 2000)

    assert check(f"{NAME}:Q8_0")[0].verdict is Verdict.NO_FAULT
    shards = sorted(name for name in files if "Q8_0" in name)
    assert len(shards) > 1
    assert [hub.sent[name] for name in shards] == [12_000] + [2000] * (len(shards) - 1)
    assert list(Path(constants.HF_HUB_CACHE).rglob("*.gguf")) == []

    assert "can be served up to" in refusal(f"{NAME}:Q8_0", max_context=10**6)
    assert "do not divide" in refusal(f"{NAME}:Q8_0", tensor_parallel=7)
    assert "name a variant" in refusal(NAME)
    assert "has no variant 'Q5_K_M'" in refusal(f"{NAME}:Q5_K_M")
    assert "IQ2_XS is not supported" in refusal(f"{NAME}:IQ2_XS")
    assert "architecture rwkv7" in refusal(f"{NAME}:F16")
    assert "is not a GGUF file" in refusal(f"{NAME}:Q4_0")
    monkeypatch.setattr(header, "GGUF_HEADER_BYTES", 100)
    assert check(f"{NAME}:Q8_0")[0].verdict is Verdict.COULD_NOT_TELL
