"""Reads a GGUF file's metadata, and where its tensors lie.

The gguf library's reader makes two arrays for every token, and so takes many seconds to open a
file with a large vocabulary. Only the library's constants are used here.
"""

import math
import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from deployments.model.checkpoint.errors import DownloadError, LoadError
from deployments.model.checkpoint.gguf.naming import shard_names
from deployments.model.checkpoint.gguf.served import refuse_unserved_model, refuse_unserved_type
from deployments.model.checkpoint.preview import GGUF_HEADER_BYTES, Preview

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
# These shards only list their tensors. This is enough for thousands.
_LATER_SHARD_HEADER_BYTES = 2**19
_LENGTH = struct.Struct("<Q")
_NUMBER_FORMATS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_PAST_THE_END = (struct.error, OverflowError)
_NONSENSE = (ValueError, TypeError, ZeroDivisionError, RecursionError)
_TYPE_NAMES = {each.value: each.name for each in GGMLQuantizationType}


class Metadata(dict[str, Any]):
    """A file's settings. To index it with a key that the file lacks is a LoadError."""

    def __missing__(self, key: str) -> Any:
        raise LoadError(f"its metadata lacks {key}")


@dataclass(frozen=True)
class FileTensor:
    """Where a tensor lies. Each row is a whole number of blocks, and the rows follow each other."""

    path: Path
    start: int
    type: GGMLQuantizationType
    shape: tuple[int, ...]
    """In torch's order, which is the reverse of the file's."""

    @property
    def byte_count(self) -> int:
        block_values, block_bytes = GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // block_values * block_bytes

    def part(self, first: int, count: int) -> "FileTensor":
        """Some neighbouring entries along the first dimension."""
        start = self.start + first * (self.byte_count // self.shape[0])
        return replace(self, start=start, shape=(count, *self.shape[1:]))

    def item(self, index: int) -> "FileTensor":
        return replace(self.part(index, 1), shape=self.shape[1:])

    def map(self) -> np.ndarray:
        """The tensor's bytes. Their pages leave the process when the result is dropped."""
        # torch wants memory that can be written, so the map is copy-on-write.
        return np.asarray(np.memmap(self.path, np.uint8, "c", self.start, self.byte_count))


class Header(NamedTuple):
    metadata: Metadata
    tensors: dict[str, FileTensor]


def read_header(path: Path) -> Header:
    """Reads a file, or all of a split set from its first file, which holds the metadata."""
    return _read_set(path, _read_file)


def read_previewed_header(preview: Preview) -> Header:
    """Like `read_header`, but fetches only the start of each file that is still on the Hub."""

    def read_file(path: Path) -> Header:
        if path not in preview.pending or preview.peek is None:
            return _read_file(path)
        size = GGUF_HEADER_BYTES if path == preview.path else _LATER_SHARD_HEADER_BYTES
        return _read_start(path, preview.peek(path, size))

    return _read_set(preview.path, read_file)


def _read_set(path: Path, read_file: Callable[[Path], Header]) -> Header:
    metadata, tensors = read_file(path)
    count = metadata.get("split.count", 1)
    if count <= 1:
        return Header(metadata, tensors)
    names = shard_names(path.name)
    if len(names) != count:
        raise LoadError(f"{path} is one of {count} shards, but its name does not say which")
    if metadata["split.no"] != 0:
        raise LoadError(f"{path} is not the first shard of its model. Give {names[0]}")
    for number, name in enumerate(names[1:], start=1):
        shard = read_file(path.with_name(name))
        if shard.metadata.get("split.no") != number or tensors.keys() & shard.tensors.keys():
            raise LoadError(f"the shard {name} does not belong with {path}")
        tensors |= shard.tensors
    return Header(metadata, tensors)


def check_start_of_file(name: str, start: bytes) -> None:
    """Raises LoadError if a file's first bytes show that it is not served.

    A header that is longer than `start`, or is damaged, is left for the load to judge.
    """
    if start.startswith(_MAGIC):
        with suppress(*_PAST_THE_END, *_NONSENSE):
            _Parser(Path(name), start).parse()


def _read_start(path: Path, start: bytes) -> Header:
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise LoadError(f"{path} is not a GGUF file")
    try:
        return _Parser(path, start).parse()
    except _PAST_THE_END as error:
        message = f"the header of {path.name} is not within the {len(start):,} bytes downloaded"
        raise DownloadError(message) from error
    except _NONSENSE as error:
        raise LoadError(f"{path} is damaged: {error}") from error


def _read_file(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise LoadError(f"{path} is not a GGUF file")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
                header = _Parser(path, contents).parse()
                size = len(contents)
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}") from error
    except _PAST_THE_END as error:
        raise LoadError(f"{path} is truncated: it ends inside its header") from error
    except _NONSENSE as error:
        raise LoadError(f"{path} is damaged: {error}") from error
    needed = max((each.start + each.byte_count for each in header.tensors.values()), default=0)
    if size < needed:
        raise LoadError(f"{path} is truncated: it has {size:,} of its {needed:,} bytes")
    return header


class _Parser:
    """Walks through the header of one file. Reading past the file's end is a struct.error."""

    def __init__(self, path: Path, contents: mmap.mmap | bytes) -> None:
        self._path = path
        self._contents = contents
        self._position = len(_MAGIC)

    def parse(self) -> Header:
        version, tensor_count, key_count = self._numbers("IQQ")
        if version not in _VERSIONS:
            raise LoadError(f"{self._path} is not a little-endian GGUF file of version 2 or 3")
        metadata = Metadata()
        for _ in range(key_count):
            (key,) = self._strings(1)
            metadata[key] = self._value()
        if not metadata.get("split.no"):  # Later shards have only tensors.
            refuse_unserved_model(self._path, metadata)
        entries = [self._tensor_entry() for _ in range(tensor_count)]

        alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        data_start = self._position + -self._position % alignment
        tensors = {name: replace(each, start=data_start + each.start) for name, each in entries}
        return Header(metadata, tensors)

    def _tensor_entry(self) -> tuple[str, FileTensor]:
        (name,) = self._strings(1)
        (dimensions,) = self._numbers("I")
        *sizes, type_id, start = self._numbers(f"{dimensions}QIQ")
        refuse_unserved_type(self._path, name, _TYPE_NAMES.get(type_id, f"number {type_id}"))
        tensor = FileTensor(self._path, start, GGMLQuantizationType(type_id), tuple(sizes[::-1]))
        block_values, _ = GGML_QUANT_SIZES[tensor.type]
        if not sizes or 0 in sizes or sizes[0] % block_values:
            raise ValueError(f"{name} cannot have the shape {sizes[::-1]} as {tensor.type.name}")
        return name, tensor

    def _value(self) -> Any:
        kind = GGUFValueType(*self._numbers("I"))
        if kind == GGUFValueType.ARRAY:
            return self._array()
        if kind == GGUFValueType.STRING:
            return self._strings(1)[0]
        (number,) = self._numbers(_NUMBER_FORMATS[kind])
        if kind == GGUFValueType.FLOAT32:
            # This gives back the 0.6 that the author wrote, and not 0.6000000238.
            return float(str(np.float32(number)))
        return number

    def _array(self) -> list[Any]:
        kind_id, count = self._numbers("IQ")
        kind = GGUFValueType(kind_id)
        if kind == GGUFValueType.ARRAY:
            return [self._array() for _ in range(count)]
        if kind == GGUFValueType.STRING:
            return self._strings(count)
        return list(self._numbers(f"{count}{_NUMBER_FORMATS[kind]}"))

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(f"<{layout}", self._contents, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return numbers

    def _strings(self, count: int) -> list[str]:
        contents = self._contents
        end = self._position
        size = len(contents)
        if count * _LENGTH.size > size - end:
            raise struct.error("more strings than bytes")
        strings = []
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(contents, end)[0]
            if end > size:
                raise struct.error("a string goes past the end")
            strings.append(contents[start:end].decode(errors="replace"))
        self._position = end
        return strings
