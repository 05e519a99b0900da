"""A stand-in for a GPU's allocator, which counts the real tensors that torch makes on the CPU."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from deployments.engine import gpu_memory


class MeteredGpu(TorchDispatchMode):
    """Counts this thread's tensors while it is entered, and enforces torch's memory fraction."""

    def __init__(self, monkeypatch, total):
        super().__init__()
        self.total = self.limit = total
        self.held = self.peak = 0
        self._counted = set()
        answers = {
            "mem_get_info": lambda _: (total - self.held, total),
            "set_per_process_memory_fraction": self._set_fraction,
            "reset_peak_memory_stats": self.reset_peak,
            "memory_allocated": lambda _: self.held,
            "memory_reserved": lambda _: self.held,
            "max_memory_allocated": lambda _: self.peak,
            "max_memory_reserved": lambda _: self.peak,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(gpu_memory, "_OVERHEAD_BYTES", 0)
        # A full collection takes most of a second once transformers is imported.
        monkeypatch.setattr(gpu_memory, "_release_unused_memory", lambda: None)

    def memory(self, fraction=1):
        return gpu_memory.GpuMemory(torch.device("cpu"), fraction)

    def reset_peak(self, device=None):
        self.peak = self.held

    def count(self, tensors):
        for storage in (each.untyped_storage() for each in tensors if each.device.type == "cpu"):
            if id(storage) not in self._counted:
                self._counted.add(id(storage))
                self.held += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        if self.held > self.limit:
            raise torch.OutOfMemoryError(f"{self.held} bytes are past the limit")
        self.peak = max(self.peak, self.held)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.count(each for each in tree_leaves(result) if isinstance(each, torch.Tensor))
        return result

    def _set_fraction(self, fraction, device):
        self.limit = self.total * fraction

    def _free(self, key, size):
        self._counted.remove(key)
        self.held -= size
