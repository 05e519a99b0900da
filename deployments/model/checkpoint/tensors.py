"""Reads the names, dtypes and shapes of a checkpoint's tensors. Values are read on demand."""

import json
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from safetensors import safe_open

from deployments.kernels.weights import Weight
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import require_weight_files

# Each dtype has two spellings: that of safetensors, and that of torch.
_PLAIN_FLOATS = {"F16", "BF16", "F32", "F64", "float16", "bfloat16", "float32", "float64"}
_FLOAT_PREFIXES = ("F", "float")
_SAFETENSORS_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
# A safetensors file starts with the length of its header.
_LENGTH_BYTES = 8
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
    def torch_dtype(self) -> torch.dtype | None:
        """None if the dtype is one that nothing here reads."""
        return _SAFETENSORS_DTYPES.get(self.dtype) or getattr(torch, self.dtype, None)

    @property
    def is_plain_float(self) -> bool:
        """Whether the dtype is a float of 16 bits or more, whose values need no scale."""
        return self.dtype in _PLAIN_FLOATS

    @property
    def is_quantized_float(self) -> bool:
        """Whether the dtype is a float of fewer than 16 bits, such as FP8."""
        return self.dtype.startswith(_FLOAT_PREFIXES) and not self.is_plain_float

    def as_weight(self) -> Weight:
        return Weight(tuple(self.shape), self.read)

    def __str__(self) -> str:
        return f"{self.name} ({self.dtype})"


def stored_tensors(folder: Path) -> list[StoredTensor]:
    """Describes every tensor in the weight files of a model or of one of its modules."""
    tensors = []
    for path in require_weight_files(folder):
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
    # The library checks the header against the file. It does not tell where a tensor lies, and
    # asking it for each tensor would parse the whole header again every time.
    with safe_open(path, framework="pt"), path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        header = json.loads(file.read(header_bytes))
    header.pop("__metadata__", None)
    tensors = []
    for name, entry in header.items():
        start, end = (_LENGTH_BYTES + header_bytes + offset for offset in entry["data_offsets"])
        read = partial(_read_safetensor, path, start, end, entry["dtype"], entry["shape"])
        tensors.append(StoredTensor(name, entry["dtype"], entry["shape"], read))
    return tensors


def _read_safetensor(
    path: Path, start: int, end: int, dtype_name: str, shape: list[int]
) -> torch.Tensor:
    if dtype_name not in _SAFETENSORS_DTYPES:
        raise LoadError(f"{path} has a tensor of the dtype {dtype_name}, which is not supported")
    dtype = _SAFETENSORS_DTYPES[dtype_name]
    stored = torch.from_file(str(path), shared=False, size=end, dtype=torch.uint8)[start:]
    # Old files do not align their tensors.
    if start % dtype.itemsize:
        stored = stored.clone()
    return stored.view(dtype).view(shape)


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
