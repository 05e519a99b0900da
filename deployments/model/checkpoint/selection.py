"""Which files of a Hub repository to download: a model, a GGUF variant or an adapter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import (
    gguf_names_in,
    has_weights,
    indexed_shards,
    looks_complete,
    needed_files,
)
from deployments.model.checkpoint.gguf.naming import choose_variant, list_variants
from deployments.model.checkpoint.quantized.variants import refuse_unserved_variant

_ADAPTER_CONFIG = "adapter_config.json"
# PEFT loads the first of these that exists.
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Selection(ABC):
    """The part of a repository, or of a local folder, that is wanted."""

    source: str
    """The name of the repository or the folder."""
    small_file: ClassVar[str]
    """A file that such a repository has, and that costs nothing to download."""

    @abstractmethod
    def choose(self, names: Collection[str]) -> list[str]:
        """Picks from all the source's files. Raises LoadError if it lacks what is wanted."""

    @abstractmethod
    def looks_complete(self, snapshot: Path) -> bool:
        """Tells whether a cached snapshot will do, when its true list of files is not known."""

    @abstractmethod
    def check_settings(self, snapshot: Path, peek: Callable[[], bytes]) -> None:
        """Raises LoadError if the settings show that the weights are not worth downloading.

        The small files are in `snapshot` by now. `peek` fetches the start of a weight file.
        """

    def named_by_settings(self, snapshot: Path) -> list[str]:
        """Returns further files to download, which only the small files in `snapshot` name."""
        return []

    def entry_point(self, folder: Path, pending: Collection[str] = ()) -> Path:
        """Returns the path to load from. All the chosen files are in `folder`, or `pending`."""
        return folder

    def ref_name(self, revision: str) -> str:
        """Returns the name under which the cache records the commit of a branch or a tag."""
        return revision


class ModelFiles(Selection):
    """A model as transformers saves it."""

    small_file = "config.json"

    def choose(self, names: Collection[str]) -> list[str]:
        if has_weights(names):
            return needed_files(names)
        if variants := list_variants(names):
            raise LoadError(
                f"{self.source} has only GGUF files, so name a variant, as in "
                f"{self.source}:VARIANT. It has {variants}"
            )
        raise LoadError(f"{self.source} has no weights in safetensors, PyTorch or GGUF format")

    def looks_complete(self, snapshot: Path) -> bool:
        return looks_complete(snapshot)

    def check_settings(self, snapshot: Path, peek: Callable[[], bytes]) -> None:
        refuse_unserved_variant(snapshot)

    def named_by_settings(self, snapshot: Path) -> list[str]:
        return indexed_shards(snapshot)


@dataclass(frozen=True)
class GgufFiles(Selection):
    """One variant of a model in GGUF, such as Q4_K_M."""

    variant: str
    small_file = ".gitattributes"

    def choose(self, names: Collection[str]) -> list[str]:
        return choose_variant(self.source, self.variant, names)

    def looks_complete(self, snapshot: Path) -> bool:
        try:
            self.entry_point(snapshot)
        except LoadError:
            return False
        return True

    def check_settings(self, snapshot: Path, peek: Callable[[], bytes]) -> None:
        # Every process imports this module, and few of them need NumPy.
        from deployments.model.checkpoint.gguf.header import check_start_of_file

        check_start_of_file(f"{self.source}:{self.variant}", peek())

    def entry_point(self, folder: Path, pending: Collection[str] = ()) -> Path:
        return folder / self.choose([*gguf_names_in(folder), *pending])[0]

    def ref_name(self, revision: str) -> str:
        # With one ref for all, a variant from a newer commit would hide the cached older ones.
        return f"{revision}@{quote(self.variant.upper(), safe='')}"


class AdapterFiles(Selection):
    """An adapter as PEFT saves it."""

    small_file = _ADAPTER_CONFIG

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

    def check_settings(self, snapshot: Path, peek: Callable[[], bytes]) -> None:
        """An adapter is small, so it is checked only as it loads."""
