"""Finds a model's files, downloading them if needed. Imports no torch, so the launcher can use it."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from deployments.config import ModelConfig
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.progress import DownloadMeter

__all__ = ["Checkpoint", "DownloadMeter", "LoadError", "fetch", "resolve_commits"]

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "[0-9]*/model.safetensors"]
# Numbered folders are sentence-transformers' modules. Others hold the model again, in other formats.
_OTHER_FOLDERS = "[!0-9]*/*"
# Repositories often hold the weights in several formats; the first that exists is enough.
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]


class Checkpoint(NamedTuple):
    """Where a model's files are on this node, and which version of the model they hold."""

    folder: Path
    revision: str
    draft_folder: Path | None = None


def resolve_commits(config: ModelConfig) -> dict[str, str]:
    """Returns the commit of each Hub repository that the model uses, without downloading files.

    Local folders are left out, even those that exist only on other nodes. The call blocks, and
    raises LoadError if a repository or a revision cannot be found.
    """
    return {
        source: _resolve_commit(source, revision)
        for source, revision in _revisions_by_source(config).items()
        if _is_repository_name(source) and not Path(source).is_dir()
    }


def fetch(
    config: ModelConfig,
    meter: DownloadMeter | None = None,
    commits: Mapping[str, str] | None = None,
) -> Checkpoint:
    """Returns the files of the model and of its draft model, downloading those that are missing.

    `commits` comes from `resolve_commits`, and makes every node fetch the same files. A repository
    that `commits` leaves out is resolved here. Without a meter, progress shows on the terminal.
    """
    revisions = _revisions_by_source(config) | dict(commits or {})
    progress_bar = meter.bar_class if meter else None
    source = config.source or config.name
    checkpoint = _fetch(source, revisions[source], progress_bar)
    if not config.draft_model:
        return checkpoint
    if meter:
        meter.restart()
    draft = _fetch(config.draft_model, revisions[config.draft_model], progress_bar)
    return checkpoint._replace(draft_folder=draft.folder)


def _revisions_by_source(config: ModelConfig) -> dict[str, str | None]:
    revisions = {config.source or config.name: config.revision}
    if config.draft_model:
        revisions.setdefault(config.draft_model, None)
    return revisions


def _is_repository_name(source: str) -> bool:
    try:
        validate_repo_id(source)
    except HFValidationError:
        return False
    return True


def _resolve_commit(source: str, revision: str | None) -> str:
    with _explain_hub_errors(source, revision):
        return HfApi().resolve_revision(source, revision=revision).resolved


def _fetch(source: str, revision: str | None, progress_bar: Any) -> Checkpoint:
    try:
        if (folder := Path(source).expanduser()).is_dir():
            return Checkpoint(folder, _describe_folder(folder))
    except (OSError, RuntimeError) as error:
        raise LoadError(f"{source} cannot be read: {error}") from error
    with _explain_hub_errors(source, revision):
        for weights in _WEIGHT_FILES:
            patterns = [*_SMALL_FILES, weights]
            folder = Path(
                snapshot_download(
                    source,
                    revision=revision,
                    allow_patterns=patterns,
                    ignore_patterns=_OTHER_FOLDERS,
                    tqdm_class=progress_bar,
                )
            )
            if any(folder.glob(weights)):
                return Checkpoint(folder, folder.name)
    raise LoadError(f"{source} has no weights in safetensors or PyTorch format")


@contextmanager
def _explain_hub_errors(source: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise LoadError(
            f"{source} is gated: accept its licence on Hugging Face and set HF_TOKEN"
        ) from error
    except RevisionNotFoundError as error:
        raise LoadError(f"{source} has no revision {revision!r}") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise LoadError(f"there is no such folder or Hugging Face repository: {source}") from error
    except Exception as error:
        raise LoadError(f"{source} could not be downloaded: {error}") from error


def _describe_folder(folder: Path) -> str:
    """A stand-in for a commit id that is equal for copies on other nodes: sizes, and samples of the contents."""
    digest = hashlib.sha1(usedforsecurity=False)
    for path in sorted(
        {path for pattern in _SMALL_FILES + _WEIGHT_FILES for path in folder.glob(pattern)}
    ):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for part in range(64):
                file.seek(size * part // 64)
                digest.update(file.read(4096))
    return digest.hexdigest()
