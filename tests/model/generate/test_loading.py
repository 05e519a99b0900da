import json
import shutil

import huggingface_hub.constants
import huggingface_hub.utils
import pytest
from safetensors.torch import load_file, save_file

from deployments.config import ModelConfig
from deployments.contracts.requests import GenerationRequest, Sampling
from deployments.model import resources
from deployments.model.checkpoint.download import DownloadMeter, LoadError, fetch
from deployments.model.generate.loading import load_model
from tests.support import models, needs


@pytest.fixture
def folder(scripted_folder, tmp_path):
    return shutil.copytree(scripted_folder, tmp_path / "model")


def load(folder, **settings):
    config = ModelConfig(name="m", source=str(folder), **settings)
    return load_model(config, fetch(config))


def test_the_generation_config_gives_defaults_that_a_request_overrides(folder):
    written = {
        "temperature": 0.6,
        "top_p": 0.9,
        "top_k": 20,
        "repetition_penalty": 1.1,
        "eos_token_id": [8, 9],
    }
    (folder / "generation_config.json").write_text(json.dumps(written))
    (plan,) = load(folder).admission.plan(GenerationRequest([[5]], Sampling(top_k=0)))
    params = plan.params
    assert (params.temperature, params.top_p, params.top_k, params.repetition_penalty) == (
        0.6,
        0.9,
        0,
        1.1,
    )
    assert params.stop_token_ids == {2, 8, 9}


def test_a_small_cache_shortens_the_context_unless_one_was_asked_for(folder, caplog):
    sixty_four_tokens = 64 * 256 / 2**30
    assert load(folder, kv_cache_gb=sixty_four_tokens).admission.limits.context == 64
    assert "raise kv_cache_gb" in caplog.text
    with pytest.raises(LoadError, match="holds 64 tokens, fewer than a context of 100"):
        load(folder, kv_cache_gb=sixty_four_tokens, max_context=100)


def test_a_context_beyond_the_models_is_refused(folder):
    with pytest.raises(LoadError, match="up to 128 tokens"):
        load(folder, max_context=129)


def test_missing_weights_are_not_filled_with_random_ones(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in weights.items() if "up_proj" not in k},
        folder / "model.safetensors",
    )
    with pytest.raises(LoadError, match="up_proj"):
        load(folder)


def test_a_missing_folder_is_named():
    with pytest.raises(
        LoadError, match="no such folder or Hugging Face repository: /no/such/model"
    ):
        load("/no/such/model")


def test_a_folder_that_cannot_be_read_is_named(folder):
    (folder / "tokenizer.model").symlink_to("nowhere")
    for source in (folder, "~no-such-user/model"):
        with pytest.raises(LoadError, match=f"{source} cannot be read"):
            load(source)


def test_a_folders_revision_follows_its_contents(folder, scripted_folder):
    def revision(path):
        return fetch(ModelConfig(name=str(path))).revision

    assert revision(folder) == revision(scripted_folder)
    (folder / "generation_config.json").write_text("{}")
    assert revision(folder) != revision(scripted_folder)


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000",
        },
    ],
)
def test_container_limits_are_respected(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (resources.usable_cores(tmp_path), resources.usable_memory(tmp_path)) == (1, 1_000_000)


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        (models.GPT2, {"quantization": "int8"}, "cannot be served with quantization: int8"),
        (models.GPT2, {"draft_model": models.GPT2}, "draft_model needs the fused runner"),
        (None, {"draft_model": models.GPT2}, "different vocabulary"),
        (None, {"draft_model": "/no/such/draft"}, "/no/such/draft"),
    ],
)
def test_what_cannot_be_quantized_or_drafted_for_says_why(scripted_folder, source, settings, words):
    needs.cpu_builds()
    with pytest.raises(LoadError, match=words):
        load(source or scripted_folder, **settings)


def test_a_gpu_refuses_int8(scripted_folder):
    config = ModelConfig(name=str(scripted_folder), quantization="int8")
    with pytest.raises(LoadError, match="quantization works only on a CPU"):
        load_model(config, fetch(config), "cuda:0")


def test_a_meter_follows_a_download(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with huggingface_hub.utils.disable_progress_bars():
        folder = fetch(ModelConfig(name=models.RERANKER), meter := DownloadMeter()).folder
    assert (
        meter.read().bytes_done
        == meter.read().bytes_total
        >= (folder / "model.safetensors").stat().st_size
    )
