"""Keeps a checkpoint from being in memory twice while its weights are converted."""

import ctypes
import mmap
import sys
from collections.abc import Iterable

import psutil
import torch


class MappedFiles:
    """The checkpoint files behind tensors that transformers has memory-mapped.

    Nothing may write to those tensors.
    """

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._spans: list[range] = []
        self._owners: list[
            torch.UntypedStorage
        ] = []  # so that no span is unmapped, and its addresses used again
        tensors = list(tensors)
        for mapping in (
            psutil.Process().memory_maps(grouped=False) if sys.platform == "linux" else ()
        ):
            span = range(*(int(address, 16) for address in mapping.addr.split("-")))
            if (
                mapping.path.startswith("/") and not mapping.anonymous and not mapping.swap
            ):  # it equals its file
                owner = next((tensor for tensor in tensors if tensor.data_ptr() in span), None)
                if owner is not None:
                    self._spans.append(span)
                    self._owners.append(owner.untyped_storage())

    def forget(self) -> None:
        """Drops their pages from this process. Reading a tensor brings its pages back."""
        for span in self._spans:
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(span.start), ctypes.c_size_t(len(span)), mmap.MADV_DONTNEED
            )
