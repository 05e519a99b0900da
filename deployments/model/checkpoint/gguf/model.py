"""A model in a GGUF file, offered in the same way as one in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deployments.engine.models.tensors import Tensors
from deployments.kernels.program import Program
from deployments.model.checkpoint.described import describe_tensors
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.config import read_config
from deployments.model.checkpoint.gguf.header import Header, read_header
from deployments.model.checkpoint.gguf.tokenizer import end_token_ids, load_tokenizer
from deployments.model.checkpoint.gguf.weights import read_weights

_SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_p": "general.sampling.top_p",
    "top_k": "general.sampling.top_k",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}


class GgufModel:
    """The `StoredModel` in one GGUF file, or in the set that begins with that file."""

    folder: Path | None = None
    needs_fused_runner = True

    def __init__(self, path: Path, header: Header | None = None) -> None:
        """With a `header`, the file need not exist until a tensor is read."""
        self._path = path
        self._header = header or read_header(path)
        with self._explain_errors():
            self.config = read_config(self._header)
            self._weights = read_weights(self._header, self.config)

    def load_tokenizer(self) -> Any:
        with self._explain_errors():
            return load_tokenizer(self._header.metadata)

    def generation_config(self) -> dict[str, Any]:
        metadata = self._header.metadata
        # For llama.cpp, a negative value means what zero does.
        sampling = {
            name: max(metadata[key], 0) for name, key in _SAMPLING_KEYS.items() if key in metadata
        }
        return sampling | {"eos_token_id": end_token_ids(metadata)}

    def describe(self) -> Program:
        return describe_tensors(Tensors.of(self._weights), self.config)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except LoadError as error:
            raise LoadError(f"{self._path} cannot be served: {error}") from error
        # transformers and tokenizers refuse a bad setting with errors of many classes.
        except Exception as error:
            raise LoadError(f"{self._path} has metadata that is not valid: {error}") from error
