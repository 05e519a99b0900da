"""Resolving commits and fetching files, with the real huggingface_hub against a mock Hub."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from transformers import AutoTokenizer

from deployments.config import ModelConfig
from deployments.contracts.requests import Chat, Tool
from deployments.model.checkpoint import hub as hub_client
from deployments.model.checkpoint.download import fetch, fetch_adapter, resolve_commits
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.progress import DownloadMeter
from deployments.model.embed.heads import EmbeddingHead
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary

pytestmark = pytest.mark.timeout(60, func_only=True)

NAME = "org/model"
MODEL = ModelConfig(name=NAME)
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = {"weight_map": {"a": SHARDS[0], "b": SHARDS[1]}}
FILES = {
    "config.json": b"{}",
    "tokenizer.json": b"the tokenizer",
    "model.safetensors.index.json": json.dumps(INDEX).encode(),
    SHARDS[0]: b"the first shard",
    SHARDS[1]: b"the second shard",
    "modules.json": json.dumps([{"path": "1_Pooling", "type": "models.Pooling"}]).encode(),
    "1_Pooling/config.json": b"the pooling",
}
NEWER_FILES = FILES | {SHARDS[1]: b"a newer shard"}
ADAPTER = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"the matrices"}


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def repository_cache():
    return Path(constants.HF_HUB_CACHE) / "models--org--model"


def partial_files():
    return list(repository_cache().rglob("*.incomplete"))


def forget_listings(monkeypatch):
    """Makes the cache look as if transformers, which keeps no list of files, had filled it."""
    # The cache moves, because huggingface_hub also keeps the lists in memory, by their paths.
    shutil.rmtree(repository_cache() / "trees")
    cache = Path(constants.HF_HUB_CACHE)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.rename(cache.with_name("moved"))))


@pytest.fixture
def break_hub(hub, monkeypatch):
    """A function that makes the Hub fail from then on, and makes the waits for the Hub short."""

    def break_with(failure):
        hub.failure = failure
        monkeypatch.setattr(hub_client, "_WAIT_WITH_FALLBACK_S", 0.2)
        monkeypatch.setattr(hub_client, "_WAIT_WITHOUT_FALLBACK_S", 0.2)
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2)

    return break_with


def test_commits_are_resolved_without_a_download(hub):
    hub.publish(NAME, FILES)
    expected = {
        NAME: hub.publish(NAME, NEWER_FILES, branch="next"),
        "org/draft": hub.publish("org/draft", FILES),
    }
    config = ModelConfig(name="m", source=NAME, revision="next", draft_model="org/draft")
    assert resolve_commits(config) == expected
    assert hub.requests == ["info", "info"]


def test_local_folders_have_no_commit(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / NAME).mkdir(parents=True)
    assert resolve_commits(ModelConfig(name=NAME, draft_model="/only/on/another/node")) == {}
    assert hub.requests == []


def test_resolved_commits_are_fetched_after_their_branches_move(hub):
    config = ModelConfig(name=NAME, draft_model="org/draft")
    for repository in (NAME, "org/draft"):
        hub.publish(repository, FILES)
    commits = resolve_commits(config)
    for repository in (NAME, "org/draft"):
        hub.publish(repository, NEWER_FILES)
    checkpoint = fetch(config, commits=commits)
    assert checkpoint.revision == commits[NAME]
    assert files_in(checkpoint.folder) == files_in(checkpoint.draft_folder) == FILES
    assert files_in(fetch(config).folder) == NEWER_FILES


def test_a_cached_commit_needs_no_request(hub):
    commits = {NAME: hub.publish(NAME, FILES)}
    first = fetch(MODEL, commits=commits)
    hub.requests.clear()
    assert fetch(MODEL, commits=commits) == first
    assert hub.requests == []


@pytest.mark.parametrize("call", [fetch, resolve_commits])
@pytest.mark.parametrize(
    ("config", "words"),
    [
        (ModelConfig(name="org/other"), "no such folder or Hugging Face repository: org/other"),
        (ModelConfig(name=NAME, revision="v9"), "org/model has no revision 'v9'"),
    ],
)
def test_what_the_hub_does_not_have_is_named(hub, call, config, words):
    hub.publish(NAME, FILES)
    with pytest.raises(LoadError, match=words):
        call(config)


def test_a_repository_without_usable_weights_is_refused(hub):
    hub.publish(NAME, {"config.json": b"{}", "model.onnx": b"weights"})
    with pytest.raises(LoadError, match="no weights in safetensors, PyTorch or GGUF format"):
        fetch(MODEL)


def test_an_unserved_variant_is_refused_before_its_weights_are_downloaded(hub):
    config = {"quantization_config": {"quant_method": "bitsandbytes"}}
    hub.publish(NAME, FILES | {"config.json": json.dumps(config).encode()})
    with pytest.raises(LoadError, match="bitsandbytes"):
        fetch(MODEL)
    assert list(repository_cache().rglob("*.safetensors")) == []


@pytest.mark.parametrize("failure", ["silent", "trickle", 401, 500])
@pytest.mark.parametrize("listed", [True, False])
def test_a_failing_hub_does_not_block_a_cached_model(hub, break_hub, monkeypatch, failure, listed):
    commit = hub.publish(NAME, FILES)
    fetch(MODEL)
    if not listed:
        forget_listings(monkeypatch)
    break_hub(failure)
    assert resolve_commits(MODEL) == {NAME: commit}
    assert files_in(fetch(MODEL).folder) == FILES


def test_a_mirror_that_lists_only_branches_gives_the_resolved_commit(hub):
    hub.lists_commits = False
    hub.publish(NAME, FILES | {"onnx/model.onnx": b"another format"})
    commits = resolve_commits(MODEL)
    hub.publish(NAME, NEWER_FILES)
    folder = fetch(MODEL, commits=commits).folder
    assert files_in(folder) == FILES

    (folder / SHARDS[1]).unlink()
    assert files_in(fetch(MODEL, commits=commits).folder) == FILES

    hub.publish(NAME, NEWER_FILES | {"new.json": b"{}"})
    assert files_in(fetch(MODEL, commits=commits).folder) == FILES


def test_a_node_without_the_files_remembers_the_commit_that_it_resolved(hub, break_hub):
    hub.publish(NAME, FILES)
    commits = resolve_commits(MODEL)
    break_hub("silent")
    assert resolve_commits(MODEL) == commits


@pytest.mark.parametrize("failure", ["silent", "trickle"])
@pytest.mark.parametrize("pinned", [True, False])
def test_a_stalled_hub_fails_a_model_that_is_not_cached(hub, break_hub, failure, pinned):
    commit = hub.publish(NAME, FILES)
    break_hub(failure)
    with pytest.raises(LoadError, match="org/model could not be downloaded: the Hub did not"):
        fetch(MODEL, commits={NAME: commit} if pinned else None)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("lost", sorted(FILES.keys() - {"modules.json"}))
def test_half_a_snapshot_does_not_pass_for_a_cached_model(hub, monkeypatch, lost, listed):
    hub.publish(NAME, FILES)
    (fetch(MODEL).folder / lost).unlink()
    if not listed:
        forget_listings(monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LoadError, match="could not be downloaded"):
        fetch(MODEL)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert files_in(fetch(MODEL).folder) == FILES


def test_an_interrupted_update_leaves_the_cached_commit_usable(hub, break_hub):
    hub.publish(NAME, FILES)
    cached = fetch(MODEL)
    hub.publish(NAME, NEWER_FILES)
    hub.refused_files = {SHARDS[1]}
    with pytest.raises(LoadError, match="could not be downloaded"):
        fetch(MODEL)
    break_hub(500)
    assert fetch(MODEL) == cached


def test_a_finished_update_replaces_the_cached_commit(hub, break_hub):
    hub.publish(NAME, FILES)
    fetch(MODEL)
    hub.publish(NAME, NEWER_FILES)
    fetch(MODEL, commits=resolve_commits(MODEL))
    break_hub(500)
    assert files_in(fetch(MODEL).folder) == NEWER_FILES


def test_each_folders_weights_are_fetched_in_one_format(hub):
    needed = FILES | {"2_Dense/pytorch_model.bin": b"a", "3_Dense/model.safetensors": b"b"}
    others = ["pytorch_model.bin", "3_Dense/pytorch_model.bin", "onnx/config.json", "README.md"]
    hub.publish(NAME, needed | dict.fromkeys(others, b"not needed"))
    assert files_in(fetch(MODEL).folder) == needed


@pytest.mark.parametrize("lists_commits", [True, False])
@pytest.mark.parametrize("first", [SHARDS[0], "layers-0.safetensors"])
def test_the_shards_that_the_index_names_are_fetched(hub, lists_commits, first):
    hub.lists_commits = lists_commits
    index = {"weight_map": {"a": first, "b": "outside.safetensors"}}
    needed = {name: content for name, content in FILES.items() if name not in SHARDS}
    needed["model.safetensors.index.json"] = json.dumps(index).encode()
    needed |= dict.fromkeys(index["weight_map"].values(), b"a shard")
    others = ["consolidated.safetensors", "original/model.safetensors", "pytorch_model.bin"]
    hub.publish(NAME, needed | dict.fromkeys(others, b"not needed"))
    folder = fetch(MODEL).folder
    assert files_in(folder) == needed

    before = fetch(ModelConfig(name=str(folder))).revision
    (folder / "outside.safetensors").write_text("changed")
    assert fetch(ModelConfig(name=str(folder))).revision != before


def test_a_dense_module_in_pytorch_format_is_fetched_and_applied(hub):
    weights = io.BytesIO()
    torch.save({"linear.weight": torch.tensor([[3.0, 0], [4, 1]])}, weights)
    settings = {"in_features": 2, "out_features": 2, "bias": False}
    settings["activation_function"] = "torch.nn.Identity"
    dense = {
        "modules.json": json.dumps([{"path": "2_Dense", "type": "models.Dense"}]).encode(),
        "2_Dense/config.json": json.dumps(settings).encode(),
        "2_Dense/pytorch_model.bin": weights.getvalue(),
    }
    hub.publish(NAME, FILES | dense)
    head = EmbeddingHead(fetch(MODEL).folder, torch.device("cpu"))
    assert head(torch.tensor([[[1.0, 2]]]), torch.tensor([[1]])).tolist() == [[3, 6]]


def test_a_template_for_tools_is_fetched_and_used(hub, scripted_folder):
    tool_template = (
        b'tools: {{ tools | tojson }} {{ messages[-1].content }} As <tool_call>{"name": '
    )
    templates = {
        "chat_template.jinja": b"plain: {{ messages[-1].content }}",
        "additional_chat_templates/tool_use.jinja": tool_template,
    }
    hub.publish(NAME, files_in(scripted_folder) | templates)
    tokenizer = AutoTokenizer.from_pretrained(fetch(MODEL).folder)
    encoder = PromptEncoder(tokenizer, Vocabulary(tokenizer), None)

    def prompt(*tools):
        chat = Chat([{"role": "user", "content": "Hi"}], tools=tools)
        return encoder.template.render_text(chat)

    assert prompt() == "plain: Hi"
    assert prompt(Tool("look_up", "Looks a word up.", {"type": "object"})).startswith("tools: ")


def test_the_partial_file_of_a_killed_download_is_removed_but_not_before(hub):
    commit = hub.publish(NAME, FILES)
    fetch(MODEL)
    hub.publish(NAME, NEWER_FILES)
    hub.held_files = {SHARDS[1]}
    download = f"import huggingface_hub; huggingface_hub.snapshot_download({NAME!r})"
    environment = os.environ | {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    }
    with subprocess.Popen([sys.executable, "-c", download], env=environment) as other_process:
        try:
            hub.holding.wait()
            fetch(MODEL, commits={NAME: commit})
            assert len(partial_files()) == 1
        finally:
            other_process.kill()
    fetch(MODEL, commits={NAME: commit})
    assert partial_files() == []


def test_a_meter_follows_a_download(hub):
    hub.publish(NAME, FILES | {SHARDS[1]: bytes(100_000)})
    meter = DownloadMeter()
    fetch(MODEL, meter)
    progress = meter.read()
    assert progress.bytes_done == progress.bytes_total >= 100_000


@pytest.fixture
def folder(tmp_path):
    """A local folder with a model's files."""
    for name, content in FILES.items():
        path = tmp_path / "model" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "model"


def test_a_missing_folder_is_named():
    with pytest.raises(LoadError, match="no such folder or Hugging Face repository: /no/such"):
        fetch(ModelConfig(name="/no/such/model"))


def test_a_folder_that_cannot_be_read_is_named(folder):
    (folder / "tokenizer.model").symlink_to("nowhere")
    for source in (str(folder), "~no-such-user/model"):
        with pytest.raises(LoadError, match=f"{source} cannot be read"):
            fetch(ModelConfig(name=source))


@pytest.mark.parametrize(
    "changed",
    ["config.json", "additional_chat_templates/tool_use.jinja", "2_Dense/pytorch_model.bin"],
)
def test_a_folders_revision_follows_its_contents(folder, tmp_path, changed):
    def revision(path):
        return fetch(ModelConfig(name=str(path))).revision

    copy = shutil.copytree(folder, tmp_path / "copy")
    assert revision(copy) == revision(folder)
    (copy / changed).parent.mkdir(exist_ok=True)
    (copy / changed).write_text("changed")
    assert revision(copy) != revision(folder)


@pytest.mark.parametrize("listed", [True, False])
def test_only_an_adapters_own_files_are_fetched_and_they_stay_usable(
    hub, break_hub, monkeypatch, listed
):
    others = ["adapter_model.bin", "tokenizer.json", "checkpoint-9/adapter_model.safetensors"]
    commit = hub.publish(NAME, ADAPTER | dict.fromkeys(others, b"not needed"), branch="v2")
    adapter = fetch_adapter(NAME, "v2")
    assert (files_in(adapter.folder), adapter.revision) == (ADAPTER, commit)

    hub.publish(NAME, ADAPTER | {"adapter_model.safetensors": b"newer"}, branch="v2")
    assert fetch_adapter(NAME, "v2", commit) == adapter
    if not listed:
        forget_listings(monkeypatch)
    break_hub(500)
    assert files_in(fetch_adapter(NAME, "v2").folder) == ADAPTER


def test_a_local_adapters_revision_follows_every_byte(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    revisions = set()
    for last_byte in (b"a", b"b", b"a"):
        (tmp_path / "adapter_model.bin").write_bytes(bytes(1_000_000) + last_byte)
        revisions.add(fetch_adapter(str(tmp_path), None).revision)
    assert len(revisions) == 2


@pytest.mark.parametrize("lost", sorted(ADAPTER))
def test_the_file_that_an_adapter_lacks_is_named(hub, tmp_path, lost):
    files = {name: content for name, content in ADAPTER.items() if name != lost}
    hub.publish(NAME, files)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for source in (NAME, str(tmp_path)):
        with pytest.raises(LoadError, match=f"{source} .*has no {lost}"):
            fetch_adapter(source, None)
