"""Finding a GGUF model's files, on this node and on a mock Hub."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from deployments.config import ModelConfig
from deployments.model.checkpoint.download import fetch, resolve_commits
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.naming import choose_variant
from tests.model.checkpoint.test_download import NAME, files_in, forget_listings
from tests.support.gguf_files import path_of

SHARDS = [f"Q8_0/Model-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
NAMES = ["Model-Q4_K_M.gguf", "Model-IQ2_XS.gguf", "mmproj-Q8_0.gguf", "mmproj-F16.gguf", *SHARDS]
FILES = {name: name.encode() for name in (*NAMES, "config.json", "README.md")}


def model(variant):
    return ModelConfig(name=f"{NAME}:{variant}")


def downloaded_weights():
    return sorted(path.name for path in Path(constants.HF_HUB_CACHE).glob("*/snapshots/**/*.gguf"))


@pytest.mark.parametrize(
    ("wanted", "chosen", "others"),
    [
        ("q4_k_m", "Llama-3.2-1B.Q4_K_M.gguf", ["Llama-3.2-1B.Q4_K_S.gguf"]),
        ("Q6_K", "m-Q6_K.gguf", ["m-Q6_K_L.gguf", "m-UD-Q6_K_XL.gguf"]),
        ("F16", "qwen2.5-fp16.gguf", ["qwen2.5-bf16.gguf", "mmproj-model-f16.gguf"]),
        ("Q4_0", "gemma_q4_0.GGUF", ["gemma_q4_0_4_4.gguf", "mtp-gemma-Q4_0.gguf"]),
        ("Q4_K_XL", "m-UD-Q4_K_XL.gguf", []),
        ("Q8_0", "m-f16-Q8_0-imatrix.gguf", ["m-f16.gguf"]),
        ("Q5_K_M", "Q5_K_M/model.gguf", ["Q4_K_M/model.gguf"]),
        ("Q5_0", "m-q5_0.gguf", ["m-q5_0-00001-of-00002.gguf", "m-q5_0-00002-of-00002.gguf"]),
        ("b-Q8_0.gguf", "b-Q8_0.gguf", ["a-Q8_0.gguf"]),
    ],
)
def test_a_variant_is_found_under_the_names_that_people_use(wanted, chosen, others):
    assert choose_variant(NAME, wanted, [*others, chosen]) == [chosen]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a-Q8_0.gguf", "b-Q8_0.gguf"], "several models as Q8_0: a-Q8_0.gguf, b-Q8_0.gguf"),
        (SHARDS[1:], f"lacks the shard {SHARDS[0]}"),
        (["model.safetensors"], "has no GGUF files"),
        (["m-Q4_0.gguf", "m-imatrix.gguf"], "It has Q4_0$"),
    ],
)
def test_a_variant_that_is_not_one_whole_model_is_refused(names, words):
    with pytest.raises(LoadError, match=words):
        choose_variant(NAME, "Q8_0", names)


@pytest.mark.parametrize("lists_commits", [True, False])
def test_only_the_variant_is_downloaded(hub, lists_commits):
    hub.lists_commits = lists_commits
    commit = hub.publish(NAME, FILES)
    checkpoint = fetch(model("q8_0"))
    assert (checkpoint.folder.read_text(), checkpoint.revision) == (SHARDS[0], commit)
    assert sorted(files_in(checkpoint.folder.parents[1])) == SHARDS


def test_the_variants_of_a_model_and_its_draft_are_pinned(hub):
    config = ModelConfig(name=f"{NAME}:Q8_0", draft_model=f"{NAME}:Q4_K_M")
    commit = hub.publish(NAME, FILES)
    commits = resolve_commits(config)
    assert commits == {config.name: commit, config.draft_model: commit}
    hub.publish(NAME, FILES | {NAMES[0]: b"newer"})
    assert fetch(config, commits=commits).draft_folder.read_text() == NAMES[0]


@pytest.mark.parametrize("listed", [True, False])
def test_only_a_whole_cached_variant_serves_offline(hub, monkeypatch, listed):
    hub.publish(NAME, FILES)
    fetch(model("Q8_0"))
    if not listed:
        forget_listings(monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    first = fetch(model("Q8_0")).folder
    (first.parents[1] / SHARDS[1]).unlink()
    for variant in ("Q8_0", "Q4_K_M"):
        with pytest.raises(LoadError, match="could not be downloaded"):
            fetch(model(variant))


def test_variants_from_different_commits_all_serve_offline(hub, monkeypatch):
    hub.publish(NAME, FILES)
    older = fetch(model("Q8_0"))
    hub.publish(NAME, FILES | {"README.md": b"newer"})
    newer = fetch(model("Q4_K_M"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [fetch(model("q8_0")), fetch(model("Q4_K_M"))] == [older, newer]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (NAME, "only GGUF files, so name a variant"),
        (f"{NAME}:F16", "no variant 'F16'"),
        (f"{NAME}:", "no variant ''"),
        (f"{NAME}:iq2_xs", "variant IQ2_XS is not supported"),
        (f"{NAME}:Q3_K_M", "variant Q3_K_M is not supported"),
    ],
)
def test_a_refusal_lists_the_variants_and_downloads_no_weights(hub, source, words):
    hub.publish(NAME, FILES)
    with pytest.raises(LoadError, match=rf"{words}.* Q4_K_M, Q8_0 \(not supported: IQ2_XS\)"):
        fetch(ModelConfig(name=source))
    assert downloaded_weights() == []


def test_another_architecture_is_refused_from_the_start_of_the_file(hub):
    other = path_of("qwen3").read_bytes().replace(b"qwen3", b"rwkv7")
    hub.publish(NAME, {"m-F16.gguf": other})
    with pytest.raises(LoadError, match=f"{NAME}:F16 has the architecture rwkv7"):
        fetch(model("F16"))
    assert downloaded_weights() == []


def test_local_files_need_no_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("house").mkdir()
    path = Path(shutil.copy(path_of("qwen3"), "house/m-F16.gguf"))
    configs = [ModelConfig(name=source) for source in (str(path), "house:f16")]
    assert [resolve_commits(config) for config in configs] == [{}, {}]
    first, second = map(fetch, configs)
    assert first == second
    assert first.folder == path

    shutil.copy(path_of("qwen2"), path)
    assert fetch(configs[0]).revision != first.revision
    with pytest.raises(LoadError, match=r"as in house:VARIANT\. It has F16"):
        fetch(ModelConfig(name="house"))
    with pytest.raises(LoadError, match=r"no such file: house/other\.gguf"):
        fetch(ModelConfig(name="house/other.gguf"))
    assert hub.requests == []
