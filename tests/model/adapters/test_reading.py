"""The forms in which people have adapters, and those that are refused."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.names import name_different_models
from deployments.model.adapters.reading import read_adapter
from deployments.model.checkpoint.errors import LoadError
from tests.support import described, models
from tests.support.adapters import with_adapter
from tests.support.encodings import ENCODINGS, quantized_model

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"
QUERIES = "base_model.model.model.layers.0.self_attn.q_proj"
TOWER = "base_model.model.model.vision_tower.encoder.layers.0.self_attn.q_proj"


def base_of(model):
    return ServedBase(described.program_of(model), "/models/served")


@pytest.fixture(scope="module")
def base():
    return base_of(described.oracle("llama"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with_adapter(described.oracle("llama"), folder, seed=0)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "adapter")


def change_config(folder, **changes):
    path = folder / CONFIG
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, changes=None, rename=str):
    """A change to None removes the tensor."""
    tensors = load_file(folder / WEIGHTS) | (changes or {})
    kept = {rename(name): each.clone() for name, each in tensors.items() if each is not None}
    save_file(kept, folder / WEIGHTS)


def contents(folder, base):
    pairs = (pair for each in read_adapter(folder, base).values() for pair in each)
    return [(pair.down.tolist(), pair.up.tolist(), pair.scale, pair.start) for pair in pairs]


def as_pytorch(folder):
    torch.save(load_file(folder / WEIGHTS), folder / "adapter_model.bin")
    (folder / WEIGHTS).unlink()


def as_saved_on_windows(folder):
    text = (folder / CONFIG).read_text()
    (folder / CONFIG).write_text(text, encoding="utf-8-sig", newline="\r\n")


def with_untrained_tower(folder):
    factors = {"A": torch.ones(4, 8), "B": torch.zeros(8, 4)}
    change_tensors(folder, {f"{TOWER}.lora_{name}.weight": each for name, each in factors.items()})


def with_shortened_embeddings(folder):
    """PEFT saves both tables if the trainer has resized them to the tokenizer's length."""
    state = described.oracle("llama").state_dict()
    tables = ("model.embed_tokens.weight", "lm_head.weight")
    change_tensors(folder, {f"base_model.model.{name}": state[name][:-5] for name in tables})


def renamed(old, new):
    return lambda folder: change_tensors(folder, rename=lambda name: name.replace(old, new))


@pytest.mark.parametrize(
    "vary",
    [
        as_pytorch,
        as_saved_on_windows,
        with_untrained_tower,
        with_shortened_embeddings,
        renamed("model.layers", "model.language_model.layers"),
        renamed("model.layers", "language_model.model.layers"),
        renamed("base_model.model.", ""),
        renamed("base_model.", "_orig_mod.base_model."),
        renamed(".mlp.", "._checkpoint_wrapped_module.mlp."),
        renamed(".weight", ".default.weight"),
        lambda folder: change_config(folder, rank_pattern=None, modules_to_save=[], future=1),
        # The model that was trained had no biases.
        lambda folder: change_config(folder, bias="all"),
        lambda folder: change_config(folder, base_model_name_or_path="/another/machine/base"),
        lambda folder: change_config(folder, base_model_name_or_path="some-org/copied-from"),
    ],
)
def test_every_form_of_an_adapter_reads_the_same(original, folder, base, vary):
    vary(folder)
    assert contents(folder, base) == contents(original, base)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "lora_only"}, "trained biases"),
        ({"lora_bias": True}, "trained biases"),
        ({"alora_invocation_tokens": [5]}, "aLoRA"),
        ({"trainable_token_indices": [5]}, "trainable_token_indices"),
        ({"layer_replication": [(0, 2), (0, 1)]}, "layer_replication"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights is pissa"),
    ],
)
def test_the_variants_that_peft_writes_are_refused_by_name(tmp_path, base, settings, cause):
    with_adapter(described.oracle("llama"), tmp_path, seed=0, **settings)
    with pytest.raises(LoadError, match=cause):
        read_adapter(tmp_path, base)


@pytest.mark.parametrize(
    ("family", "target", "cause"),
    [("deepseek_v3", "kv_b_proj", "self_attn.kv_b_proj"), ("mixtral", "w2", "experts")],
)
def test_targets_that_are_not_reached_are_refused_by_name(tmp_path, family, target, cause):
    model = described.oracle(family)
    with_adapter(model, tmp_path, seed=0, target_modules=["o_proj", target])
    with pytest.raises(LoadError, match=cause):
        read_adapter(tmp_path, base_of(model))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type is IA3"),
        ({"task_type": "SEQ_CLS"}, "task_type is SEQ_CLS"),
        ({"r": 8}, "a rank of 8"),
        ({"r": 0}, "bad r:"),
        ({"lora_alpha": "much"}, "bad lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, "bad pattern"),
    ],
)
def test_a_wrong_config_is_refused(folder, base, changes, cause):
    change_config(folder, **changes)
    with pytest.raises(LoadError, match=cause):
        read_adapter(folder, base)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({f"{QUERIES}.lora_B.weight": None}, "q_proj has lora_A, and needs"),
        ({f"{QUERIES}.lora_B.weight": torch.ones(80, 4)}, r"different base.*\[80, 48\], not \[64"),
        ({f"{QUERIES}.lora_B.weight": torch.ones(64)}, "not a matrix"),
        ({f"{QUERIES}.lora_B.weight": torch.full([64, 4], torch.nan)}, "not finite"),
        ({f"{QUERIES}.lora_B.weight": torch.ones(64, 4).char()}, "int8"),
        ({"base_model.model.model.norm.weight": torch.ones(48)}, "not be applied: model.norm"),
        ({"base_model.model.lm_head.weight": torch.ones(211, 48)}, "lm_head.weight differs"),
        ({"base_model.model.lm_head.weight": torch.ones(215, 48)}, "extended"),
    ],
)
def test_wrong_tensors_are_refused(folder, base, changes, cause):
    change_tensors(folder, changes)
    with pytest.raises(LoadError, match=cause):
        read_adapter(folder, base)


@pytest.mark.parametrize("name", [WEIGHTS, CONFIG, "adapter_model.bin"])
def test_a_truncated_file_is_named(folder, base, name):
    if name.endswith(".bin"):
        as_pytorch(folder)
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(LoadError, match=f"{name} cannot be read"):
        read_adapter(folder, base)


def test_an_adapter_of_a_deeper_model_is_refused(original):
    with pytest.raises(LoadError, match=r"layers\.1\..*different base"):
        read_adapter(original, base_of(models.tiny("llama", num_hidden_layers=1)))


def test_a_named_base_on_this_node_is_compared_by_its_weights(folder, base, tmp_path):
    named = described.tiny_model("llama", torch.bfloat16)
    named.save_pretrained(tmp_path / "rounded")
    change_config(folder, base_model_name_or_path=str(tmp_path / "rounded"))
    assert read_adapter(folder, base)

    # A fine-tune has the same shapes, and may have the same embeddings.
    for matrix in named.model.layers.parameters():
        matrix += 0.05 * matrix.roll(1)
    named.save_pretrained(tmp_path / "tuned")
    change_config(folder, base_model_name_or_path=str(tmp_path / "tuned"))
    with pytest.raises(LoadError, match=r"trained on a different base, .*tuned"):
        read_adapter(folder, base)


def test_a_quantized_version_of_the_named_base_is_accepted(folder, tmp_path):
    named, program = quantized_model("llama", [ENCODINGS["int4"]])
    for matrix in named.parameters():
        matrix += 0.1 * matrix.roll(1)
    named.save_pretrained(tmp_path / "floats")
    change_config(folder, base_model_name_or_path=str(tmp_path / "floats"))
    assert read_adapter(folder, ServedBase(program, "/models/quantized"))

    described.oracle("llama").save_pretrained(tmp_path / "floats")
    with pytest.raises(LoadError, match="trained on a different base"):
        read_adapter(folder, ServedBase(program, "/models/quantized"))


def test_a_named_base_that_is_not_here_is_compared_by_its_name(folder, base):
    change_config(folder, base_model_name_or_path="acme/House-7B")
    assert read_adapter(folder, ServedBase(base.program, "mirror/house-7b"))
    with pytest.raises(LoadError, match="different base, acme/House-7B"):
        read_adapter(folder, ServedBase(base.program, "acme/House-7B-Instruct"))


LLAMA = "meta-llama/Llama-3.1-8B-Instruct"


@pytest.mark.parametrize(
    ("trained_on", "served", "is_quantized", "differ"),
    [
        ("unsloth/Meta-Llama-3.1-8B-Instruct-unsloth-bnb-4bit", LLAMA, False, False),
        (LLAMA, "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF:F16", False, False),
        (LLAMA, "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16", True, False),
        (LLAMA, "acme/Llama-3.1-8B-Instruct-AutoRound-sym", True, False),
        (LLAMA, "acme/Llama-3.1-8B-Instruct-Q8_0-GGUF-v2", True, False),
        (LLAMA, "acme/llama-prod-awq", True, False),
        (LLAMA, "/models/house", False, False),
        ("google/gemma-3-4b-it", "bartowski/google_gemma-3-4b-it-GGUF:Q4_K_M", True, False),
        ("./base", LLAMA, False, False),
        ("outputs/checkpoint-500", LLAMA, False, False),
        ("meta-llama/Llama-3.1-8B", LLAMA, False, True),
        ("NousResearch/Hermes-3-Llama-3.1-8B", LLAMA, False, True),
        ("/cache/models--meta-llama--Llama-3.1-8B/snapshots/0a1b", LLAMA, False, True),
        ("meta-llama/Meta-Llama-3-8B-Instruct", "acme/Llama-3.1-8B-Instruct-AWQ", True, True),
        ("mistralai/Mistral-7B-Instruct-v0.3", "acme/Llama-3.1-8B-Instruct-AWQ", True, True),
        ("Qwen/Qwen3-4B-Base", "Qwen/Qwen3-4B-GGUF:Q8_0", True, True),
    ],
)
def test_names_on_the_hub(trained_on, served, is_quantized, differ):
    assert name_different_models(trained_on, served, is_quantized) == differ
