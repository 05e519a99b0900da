"""Reads the names, dtypes and shapes of a checkpoint's tensors. Values are read on demand."""

import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from safetensors import safe_open

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import weight_files

# Each dtype has two spellings: that of safetensors, and that of torch.
_PLAIN_FLOATS = {"F16", "BF16", "F32", "F64", "float16", "bfloat16", "float32", "float64"}
_FLOAT_PREFIXES = ("F", "float")
_MOST_NAMES_IN_MESSAGE = 5


@dataclass(frozen=True)
class StoredTensor:
    """One tensor, as a weight file describes it."""

    name: str
    dtype: str
    shape: list[int]
    read: Callable[[], torch.Tensor]
    """Maps the tensor from its file. Its pages leave the process when the result is dropped."""

    @property
    def is_plain_float(self) -> bool:
        """Whether the dtype is a float of 16 bits or more, whose values need no scale."""
        return self.dtype in _PLAIN_FLOATS

    @property
    def is_quantized_float(self) -> bool:
        """Whether the dtype is a float of fewer than 16 bits, such as FP8."""
        return self.dtype.startswith(_FLOAT_PREFIXES) and not self.is_plain_float

    def __str__(self) -> str:
        return f"{self.name} ({self.dtype})"


def stored_tensors(folder: Path) -> list[StoredTensor]:
    """Describes every tensor in the weight files of a model or of one of its modules."""
    paths = weight_files(folder)
    if not paths:
        raise LoadError(f"{folder} has no weights in safetensors or PyTorch format")
    tensors = []
    for path in paths:
        try:
            if path.suffix == ".safetensors":
                tensors += _describe_safetensors(path)
            else:
                tensors += _describe_pytorch(path)
        except Exception as error:
            raise LoadError(f"{path} cannot be read: {error}") from error
    return tensors


def name_some(tensors: Iterable[object]) -> str:
    """Lists the first few tensors for an error message, and counts the others."""
    names = sorted(map(str, tensors))
    listed = ", ".join(names[:_MOST_NAMES_IN_MESSAGE])
    others = len(names) - _MOST_NAMES_IN_MESSAGE
    if others > 0:
        return f"{listed} and {others} more"
    return listed


def describe_wrong_shape(name: str, stored: Sequence[int], expected: Sequence[int]) -> str:
    """Names a tensor for an error message, with the shape that it has and the one it should."""
    return f"{name} ({list(stored)}, not {list(expected)})"


def _describe_safetensors(path: Path) -> list[StoredTensor]:
    tensors = []
    with safe_open(path, framework="pt") as file:
        names = file.keys()
        for name in names:
            header = file.get_slice(name)
            read = partial(_read_safetensor, path, name)
            tensors.append(StoredTensor(name, header.get_dtype(), header.get_shape(), read))
    return tensors


def _read_safetensor(path: Path, name: str) -> torch.Tensor:
    with safe_open(path, framework="pt") as file:
        tensor: torch.Tensor = file.get_tensor(name)
    return tensor


def _describe_pytorch(path: Path) -> list[StoredTensor]:
    # A tensor on the meta device has a dtype and a shape, but takes no memory.
    contents = torch.load(path, map_location="meta", weights_only=True)
    tensors = []
    # The file has no index, so it is opened once for all its tensors. Only its newer form can be
    # mapped.
    load = cache(partial(torch.load, path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path)))
    for name, value in contents.items():
        if isinstance(value, torch.Tensor):
            dtype = str(value.dtype).removeprefix("torch.")
            read = partial(_read_pytorch, load, name)
            tensors.append(StoredTensor(name, dtype, list(value.shape), read))
    return tensors


def _read_pytorch(load: Callable[[], dict[str, torch.Tensor]], name: str) -> torch.Tensor:
    return load()[name].detach()
