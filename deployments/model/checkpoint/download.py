"""Finds a model's files, in a local folder or on the Hugging Face Hub.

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
from deployments.model.checkpoint.files import files_in
from deployments.model.checkpoint.progress import DownloadMeter
from deployments.model.checkpoint.selection import AdapterFiles, ModelFiles, Selection

__all__ = [
    "Checkpoint",
    "DownloadMeter",
    "LoadError",
    "fetch",
    "fetch_adapter",
    "hub_revisions",
    "resolve_commits",
]

_DEFAULT_BRANCH = "main"
_SAMPLES_PER_FILE = 64
_SAMPLE_BYTES = 4096


class Checkpoint(NamedTuple):
    """Where a model's files are on this node, and which version of the model they hold."""

    folder: Path
    revision: str
    """The commit on the Hub, or a digest of the files if they are in a local folder."""
    draft_folder: Path | None = None


def hub_revisions(config: ModelConfig) -> dict[str, str]:
    """Returns the branch, tag or commit to use for each Hub repository that the model uses.

    Local folders are left out, and so are paths such as /models/a that exist only on other nodes.
    """
    return {
        source: revision
        for source, revision in _revisions_by_source(config).items()
        if hub.is_repository_name(source) and _local_folder(source) is None
    }


def resolve_commits(config: ModelConfig, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the commit of each Hub repository that the model uses, without downloading files.

    A repository that is in `known` keeps its commit. The call blocks, and raises LoadError if
    neither the Hub nor the cache knows a revision.
    """
    commits = dict(known or {})
    for repository, revision in hub_revisions(config).items():
        if repository not in commits:
            commits[repository] = hub.resolve_commit(ModelFiles(repository), revision)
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
    folder = _local_folder(source)
    if folder is not None:
        with _explain_unreadable(source):
            names = selection.choose([path.name for path in folder.iterdir()])
            return Checkpoint(folder, _whole_digest([folder / name for name in names]))
    return _download(selection, revision or _DEFAULT_BRANCH, commit, DownloadMeter())


def _revisions_by_source(config: ModelConfig) -> dict[str, str]:
    """Returns the branch, tag or commit to use for the model's source and its draft model's."""
    revisions = {config.source or config.name: config.revision or _DEFAULT_BRANCH}
    if config.draft_model:
        revisions.setdefault(config.draft_model, _DEFAULT_BRANCH)
    return revisions


def _fetch_source(
    source: str, revision: str, commit: str | None, meter: DownloadMeter | None
) -> Checkpoint:
    """Returns the local folder named `source`, or else the Hub repository's files."""
    folder = _local_folder(source)
    if folder is not None:
        with _explain_unreadable(source):
            return Checkpoint(folder, _folder_digest(folder))
    return _download(ModelFiles(source), revision, commit, meter)


def _download(
    selection: Selection, revision: str, commit: str | None, meter: DownloadMeter | None
) -> Checkpoint:
    commit = commit or hub.resolve_commit(selection, revision)
    return Checkpoint(hub.download_commit(selection, revision, commit, meter), commit)


def _local_folder(source: str) -> Path | None:
    """Returns the folder on this node that `source` names, or None if there is none."""
    with _explain_unreadable(source):
        folder = Path(source).expanduser()
        return folder if folder.is_dir() else None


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


def _folder_digest(folder: Path) -> str:
    """Returns a stand-in for a commit id, which is equal for copies of a folder on other nodes.

    Weights are too large to hash whole, so the digest covers each file's size and samples of it.
    """
    digest = hashlib.sha1(usedforsecurity=False)
    for path in files_in(folder):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for sample in range(_SAMPLES_PER_FILE):
                file.seek(size * sample // _SAMPLES_PER_FILE)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
