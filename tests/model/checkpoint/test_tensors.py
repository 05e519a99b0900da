"""Tensors are mapped from their files one at a time, without the library's help."""

import json
from pathlib import Path

import psutil
import torch
from safetensors.torch import save_file

from deployments.model.checkpoint import tensors
from deployments.model.checkpoint.tensors import stored_tensors


def test_every_dtype_and_shape_is_read_as_it_was_saved(tmp_path):
    bits = torch.arange(48, dtype=torch.uint8).view(2, 24) % 2
    saved = {name: bits.view(dtype).clone() for name, dtype in tensors._SAFETENSORS_DTYPES.items()}
    saved |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3)}
    save_file(saved, tmp_path / "model.safetensors", metadata={"format": "pt"})
    read = {each.name: each.read() for each in stored_tensors(tmp_path)}
    torch.testing.assert_close(read, saved, atol=0, rtol=0)


def test_a_file_whose_tensors_are_not_aligned(tmp_path):
    header = json.dumps({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).ljust(63)
    values = torch.tensor([1.5, -2.0])
    contents = len(header).to_bytes(8, "little") + header.encode() + values.numpy().tobytes()
    (tmp_path / "model.safetensors").write_bytes(contents)
    (tensor,) = stored_tensors(tmp_path)
    assert torch.equal(tensor.read(), values)


def test_a_file_is_neither_open_nor_mapped_between_reads(tmp_path):
    path = tmp_path.resolve() / "model.safetensors"
    save_file({"a": torch.ones(8)}, path)
    (tensor,) = stored_tensors(tmp_path)
    values = tensor.read()
    assert str(path) in Path("/proc/self/maps").read_text()
    assert str(path) not in [each.path for each in psutil.Process().open_files()]
    del values
    assert str(path) not in Path("/proc/self/maps").read_text()
