"""Which files of a Hub repository to download: those of a model, or those of an adapter."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import has_weights, looks_complete, needed_files

_ADAPTER_CONFIG = "adapter_config.json"
# PEFT loads the first of these that exists.
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Selection(ABC):
    """The part of a repository, or of a local folder, that is wanted."""

    source: str
    """The name of the repository or the folder."""

    @abstractmethod
    def choose(self, names: Collection[str]) -> list[str]:
        """Picks from all the source's files. Raises LoadError if it lacks what is wanted."""

    @abstractmethod
    def looks_complete(self, snapshot: Path) -> bool:
        """Tells whether a cached snapshot will do, when its true list of files is not known."""

    @abstractmethod
    def check_settings(self, snapshot: Path) -> None:
        """Raises LoadError if the small files show that the weights are not worth downloading."""


class ModelFiles(Selection):
    """A model as transformers saves it."""

    def choose(self, names: Collection[str]) -> list[str]:
        if not has_weights(names):
            raise LoadError(f"{self.source} has no weights in safetensors or PyTorch format")
        return needed_files(names)

    def looks_complete(self, snapshot: Path) -> bool:
        return looks_complete(snapshot)

    def check_settings(self, snapshot: Path) -> None:
        """The settings are checked as the model loads."""


class AdapterFiles(Selection):
    """An adapter as PEFT saves it."""

    def choose(self, names: Collection[str]) -> list[str]:
        if _ADAPTER_CONFIG not in names:
            raise LoadError(f"{self.source} is not a PEFT adapter: it has no {_ADAPTER_CONFIG}")
        for weights in _ADAPTER_WEIGHTS:
            if weights in names:
                return [_ADAPTER_CONFIG, weights]
        raise LoadError(f"{self.source} has no {' or '.join(_ADAPTER_WEIGHTS)}")

    def looks_complete(self, snapshot: Path) -> bool:
        has_tensors = any((snapshot / name).is_file() for name in _ADAPTER_WEIGHTS)
        return has_tensors and (snapshot / _ADAPTER_CONFIG).is_file()

    def check_settings(self, snapshot: Path) -> None:
        """An adapter is small, so it is checked only as it loads."""
