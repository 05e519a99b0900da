"""What a replica needs from the files of a model that generates text, whatever their format."""

from pathlib import Path
from typing import Any, Protocol

from deployments.kernels.program import Program
from deployments.model.checkpoint.described import describe_checkpoint
from deployments.model.checkpoint.files import read_json
from deployments.model.checkpoint.gguf.model import GgufModel
from deployments.model.checkpoint.inspection import read_model_config
from deployments.model.checkpoint.quantized.settings import is_quantized
from deployments.model.checkpoint.tokenizer import read_tokenizer


class StoredModel(Protocol):
    """A model on disk. Its parts have the forms that transformers gives them."""

    config: Any
    needs_fused_runner: bool
    """Whether the weights are in a form that the other runners cannot read."""

    @property
    def folder(self) -> Path | None:
        """Where transformers can load the model, or its vision part, from. GGUF has none."""

    def load_tokenizer(self) -> Any:
        """Returns the tokenizer, with its chat template."""

    def generation_config(self) -> dict[str, Any]:
        """Returns the sampling values and end tokens that the model's authors wrote."""

    def describe(self) -> Program:
        """Reads no large tensor. Raises UnsupportedModelError if no description fits."""


class FolderModel:
    """The `StoredModel` in a folder that transformers saved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = read_model_config(folder)
        self.needs_fused_runner = is_quantized(folder)

    def load_tokenizer(self) -> Any:
        return read_tokenizer(self.folder)

    def generation_config(self) -> dict[str, Any]:
        # The file is read as plain JSON, because transformers would add defaults of its own.
        return dict(read_json(self.folder / "generation_config.json"))

    def describe(self) -> Program:
        return describe_checkpoint(self.folder, self.config)


def open_model(path: Path) -> StoredModel:
    """Reads the settings in a folder or a GGUF file."""
    return GgufModel(path) if path.is_file() else FolderModel(path)
