"""Finds a model's files, downloading them if needed. Imports no torch, so the launcher can use it."""

import hashlib
import io
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from tqdm import tqdm

from deployments.config import ModelConfig
from deployments.contracts.reports import PullProgress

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


class DownloadMeter:
    """Takes the place of huggingface_hub's progress bars, so that another thread can ask how far a fetch is."""

    def __init__(self) -> None:
        byte_bars = self._byte_bars = list[Any]()

        class Bar(tqdm):  # type: ignore[misc]
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})
                if options.get("unit") == "B":
                    byte_bars.append(self)

        self.bar_class = Bar

    def restart(self) -> None:
        self._byte_bars.clear()

    def read(self) -> PullProgress:
        # There are bars for the transfer and for the files, and either may be ahead.
        done, total = (
            max((int(getattr(bar, name) or 0) for bar in self._byte_bars), default=0)
            for name in ("n", "total")
        )
        return PullProgress(min(done, total), total)


def fetch(config: ModelConfig, meter: DownloadMeter | None = None) -> Checkpoint:
    """Without a meter, progress shows on the terminal."""
    progress_bar = meter.bar_class if meter else None
    checkpoint = _fetch(config.source or config.name, config.revision, progress_bar)
    if config.draft_model:
        if meter:
            meter.restart()
        return checkpoint._replace(
            draft_folder=_fetch(config.draft_model, None, progress_bar).folder
        )
    return checkpoint


def _fetch(source: str, revision: str | None, progress_bar: Any) -> Checkpoint:
    try:
        if (folder := Path(source).expanduser()).is_dir():
            return Checkpoint(folder, _describe_folder(folder))
    except (OSError, RuntimeError) as error:
        raise LoadError(f"{source} cannot be read: {error}") from error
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
        raise LoadError(
            f"{source} is gated: accept its licence on Hugging Face and set HF_TOKEN"
        ) from error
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
