"""Finds a model's files, downloading them if needed. Imports no torch, so the launcher can use it."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

from deployments.config import ModelConfig

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "[0-9]*/model.safetensors"]
# Numbered folders are sentence-transformers' modules. Others hold the model again, in other formats.
_OTHER_FOLDERS = "[!0-9]*/*"
# Repositories often hold the weights in several formats; the first that exists is enough.
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]


class LoadError(Exception):
    """A model cannot be loaded; the message is for the operator."""


class Checkpoint(NamedTuple):
    folder: Path
    revision: str
    draft_folder: Path | None = None


def fetch(config: ModelConfig, progress_bar: Any = None) -> Checkpoint:
    checkpoint = _fetch(config.source or config.name, config.revision, progress_bar)
    if config.draft_model:
        return checkpoint._replace(draft_folder=_fetch(config.draft_model, None, progress_bar).folder)
    return checkpoint


def _fetch(source: str, revision: str | None, progress_bar: Any) -> Checkpoint:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return Checkpoint(folder, _describe_folder(folder))
    try:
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
    except GatedRepoError as error:
        raise LoadError(f"{source} is gated: accept its licence on Hugging Face and set HF_TOKEN") from error
    except RevisionNotFoundError as error:
        raise LoadError(f"{source} has no revision {revision!r}") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise LoadError(f"there is no such folder or Hugging Face repository: {source}") from error
    except Exception as error:
        raise LoadError(f"{source} could not be downloaded: {error}") from error
    raise LoadError(f"{source} has no weights in safetensors or PyTorch format")


def _describe_folder(folder: Path) -> str:
    """A stand-in for a commit id that is equal for copies on other nodes: sizes, and samples of the contents."""
    digest = hashlib.sha1(usedforsecurity=False)
    for path in sorted({path for pattern in _SMALL_FILES + _WEIGHT_FILES for path in folder.glob(pattern)}):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for part in range(64):
                file.seek(size * part // 64)
                digest.update(file.read(4096))
    return digest.hexdigest()
