"""Finds a model's files, on this node or on the Hugging Face Hub.

This module imports no torch, so that the launcher and Control can use it.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from deployments.config import ModelConfig
from deployments.model.checkpoint import hub
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import files_in, gguf_names_in, weight_files
from deployments.model.checkpoint.gguf.naming import shard_names, split_source
from deployments.model.checkpoint.preview import Preview
from deployments.model.checkpoint.progress import DownloadMeter
from deployments.model.checkpoint.selection import AdapterFiles, GgufFiles, ModelFiles, Selection

__all__ = [
    "Checkpoint",
    "DownloadMeter",
    "LoadError",
    "fetch",
    "fetch_adapter",
    "hub_revisions",
    "preview",
    "preview_adapter",
    "preview_draft",
    "resolve_commits",
]

_DEFAULT_BRANCH = "main"
_SAMPLES_PER_FILE = 64
_SAMPLE_BYTES = 4096


class Checkpoint(NamedTuple):
    """Where a model's files are on this node, and which version of the model they hold."""

    folder: Path
    """For a model in GGUF, its file instead, or the first file of its split set."""
    revision: str
    """The commit on the Hub, or a digest of the files if they are local."""
    draft_folder: Path | None = None


def hub_revisions(config: ModelConfig) -> dict[str, str]:
    """Returns the branch, tag or commit to use for each Hub repository that the model uses.

    The keys are sources, so they include any GGUF variant. Local files are left out, and so are
    paths such as /models/a that exist only on other nodes.
    """
    return {
        source: revision
        for source, revision in _revisions_by_source(config).items()
        if _is_on_hub(source)
    }


def resolve_commits(config: ModelConfig, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the commit of each Hub repository that the model uses, without downloading files.

    A repository that is in `known` keeps its commit. The call blocks, and raises LoadError if
    neither the Hub nor the cache knows a revision.
    """
    commits = dict(known or {})
    for source, revision in hub_revisions(config).items():
        if source not in commits:
            commits[source] = hub.resolve_commit(_selection_of(source), revision)
    return commits


def fetch(
    config: ModelConfig,
    meter: DownloadMeter | None = None,
    commits: Mapping[str, str] | None = None,
) -> Checkpoint:
    """Returns the files of the model and of its draft model, downloading those that are missing.

    `commits` comes from `resolve_commits`, and makes every node fetch the same files. A repository
    that `commits` leaves out is resolved here. Without a meter, progress shows on the terminal.
    """
    revisions = _revisions_by_source(config)
    pinned = commits or {}
    source = config.source or config.name
    checkpoint = _fetch_source(source, revisions[source], pinned.get(source), meter)
    draft = config.draft_model
    if not draft:
        return checkpoint
    if meter:
        meter.restart()
    draft_checkpoint = _fetch_source(draft, revisions[draft], pinned.get(draft), meter)
    return checkpoint._replace(draft_folder=draft_checkpoint.folder)


def fetch_adapter(source: str, revision: str | None, commit: str | None = None) -> Checkpoint:
    """Returns the files of a PEFT adapter, downloading those that are missing.

    `commit` is the `revision` of an earlier result, and makes every node fetch the same files.
    A local folder has no versions to choose from, so there it has no effect.
    """
    selection = AdapterFiles(source)
    folder = _local_path(source)
    if folder is not None:
        with _explain_unreadable(source):
            if not folder.is_dir():
                raise LoadError(f"{source} is a file, but an adapter is a folder that PEFT saved")
            names = selection.choose([path.name for path in folder.iterdir()])
            return Checkpoint(folder, _whole_digest([folder / name for name in names]))
    return _download(selection, revision or _DEFAULT_BRANCH, commit, DownloadMeter())


def preview(config: ModelConfig) -> Preview:
    """Finds the model's files as `fetch` does, but downloads none of its weights."""
    source = config.source or config.name
    return _preview_source(source, _revisions_by_source(config)[source])


def preview_draft(config: ModelConfig) -> Preview | None:
    """Like `preview`, for the draft model if there is one."""
    draft = config.draft_model
    if not draft:
        return None
    return _preview_source(draft, _revisions_by_source(config)[draft])


def preview_adapter(source: str, revision: str | None) -> Preview:
    """Finds an adapter's files as `fetch_adapter` does, but does not download its weights."""
    if _local_path(source) is not None:
        return Preview(fetch_adapter(source, revision).folder)
    return _preview_on_hub(AdapterFiles(source), revision or _DEFAULT_BRANCH)


def _preview_source(source: str, revision: str) -> Preview:
    if local := _find_on_this_node(source):
        return Preview(local.folder)
    return _preview_on_hub(_selection_of(source), revision)


def _preview_on_hub(selection: Selection, revision: str) -> Preview:
    return hub.preview_commit(selection, revision, hub.resolve_commit(selection, revision))


def _revisions_by_source(config: ModelConfig) -> dict[str, str]:
    """Returns the branch, tag or commit to use for the model's source and its draft model's."""
    revisions = {config.source or config.name: config.revision or _DEFAULT_BRANCH}
    if config.draft_model:
        revisions.setdefault(config.draft_model, _DEFAULT_BRANCH)
    return revisions


def _fetch_source(
    source: str, revision: str, commit: str | None, meter: DownloadMeter | None
) -> Checkpoint:
    """Returns the local file or folder named `source`, or else the Hub repository's files."""
    return _find_on_this_node(source) or _download(_selection_of(source), revision, commit, meter)


def _find_on_this_node(source: str) -> Checkpoint | None:
    """Returns None if `source` may name a repository on the Hub instead."""
    path = _local_path(source)
    if path is not None:
        return _local_checkpoint(source, path)
    selection = _selection_of(source)
    if folder := _local_path(selection.source):
        return _local_checkpoint(source, selection.entry_point(folder))
    if _names_a_file(source):
        raise LoadError(f"there is no such file: {source}")
    return None


def _is_on_hub(source: str) -> bool:
    repository = _selection_of(source).source
    if _names_a_file(source) or not hub.is_repository_name(repository):
        return False
    return _local_path(source) is None and _local_path(repository) is None


def _names_a_file(source: str) -> bool:
    return source.endswith(".gguf") and ":" not in source


def _selection_of(source: str) -> Selection:
    repository, variant = split_source(source)
    return ModelFiles(source) if variant is None else GgufFiles(repository, variant)


def _local_checkpoint(source: str, path: Path) -> Checkpoint:
    with _explain_unreadable(source):
        if path.is_dir():
            _refuse_folder_of_variants(source, path)
            return Checkpoint(path, _sampled_digest(files_in(path)))
        shards = [path.with_name(name) for name in shard_names(path.name)]
        for shard in shards:
            if not shard.is_file():
                raise LoadError(f"{source} lacks the shard {shard.name}")
        return Checkpoint(path, _sampled_digest(shards))


def _refuse_folder_of_variants(source: str, folder: Path) -> None:
    """Asks for a variant, with a list of them, if the folder's only models are in GGUF."""
    names = gguf_names_in(folder, depth=2)
    if names and not weight_files(folder):
        ModelFiles(source).choose(names)


def _download(
    selection: Selection, revision: str, commit: str | None, meter: DownloadMeter | None
) -> Checkpoint:
    commit = commit or hub.resolve_commit(selection, revision)
    return Checkpoint(hub.download_commit(selection, revision, commit, meter), commit)


def _local_path(source: str) -> Path | None:
    """Returns the file or folder on this node that `source` names, or None if there is none."""
    with _explain_unreadable(source):
        path = Path(source).expanduser()
        return path if source and (path.is_dir() or path.is_file()) else None


@contextmanager
def _explain_unreadable(source: str) -> Iterator[None]:
    """Turns the errors of reading a local folder into LoadErrors."""
    try:
        yield
    # pathlib raises RuntimeError for the home folder of a user who does not exist.
    except (OSError, RuntimeError) as error:
        raise LoadError(f"{source} cannot be read: {error}") from error


def _whole_digest(paths: list[Path]) -> str:
    """Returns a stand-in for a commit id, for files that are small enough to hash whole."""
    digest = hashlib.sha1(usedforsecurity=False)
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _sampled_digest(paths: list[Path]) -> str:
    """Returns a stand-in for a commit id, which is equal for copies of the files on other nodes.

    Weights are too large to hash whole, so the digest covers each file's size and samples of it.
    """
    digest = hashlib.sha1(usedforsecurity=False)
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for sample in range(_SAMPLES_PER_FILE):
                file.seek(size * sample // _SAMPLES_PER_FILE)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
