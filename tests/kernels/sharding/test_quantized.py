"""Quantized matrices on several ranks, and how much of its files each rank reads."""

from functools import partial
from unittest import mock

import gguf
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.fused import fused_on_gpu
from deployments.kernels.adapters import adaptable_operations, matrix_of
from deployments.kernels.reference.weights import DeviceWeights
from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.gguf import tensors as gguf_tensors
from deployments.model.checkpoint.gguf.header import FileTensor
from deployments.model.checkpoint.stored import open_model
from tests.kernels.cuda.conftest import device  # noqa: F401
from tests.kernels.cuda.decoders import without_trials
from tests.kernels.sharding.threads import Ranks, on_cpp, on_reference, parts_of
from tests.model.checkpoint.gguf.test_weights import quantized_copy
from tests.model.checkpoint.quantized.checkpoints import NAMES, assert_gives, expected_in
from tests.model.checkpoint.quantized.conftest import folder_of  # noqa: F401
from tests.support import described, models, quantized
from tests.support.encodings import ENCODINGS, quantized_model
from tests.support.gguf_files import path_of

CPU = torch.device("cpu")
EXACT = 1e-3
# The C++ kernels round the inputs of a quantized matrix.
ROUNDED = 0.02


def count_quantized(program):
    matrices = map(matrix_of, adaptable_operations(program))
    return sum(isinstance(each.weight, QuantizedWeight) for each in matrices)


def assert_equals_one_rank(program, size, backend=on_reference, tolerance=EXACT):
    assert_gives(Ranks(program, size, backend), quantized.logits_of(backend(program)), tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_every_format_gives_its_logits_and_stays_quantized(folder_of, name):  # noqa: F811
    program = quantized.program_in(folder_of(name))
    ranks = Ranks(program, 4, on_cpp)
    assert_gives(ranks, expected_in(folder_of(name)))
    for runner in ranks.ranks:
        assert count_quantized(runner.decoder.program) == count_quantized(program)


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize("family", ["qwen3_5_moe_text", "deepseek_v3"])
def test_mixed_encodings_with_their_inputs_in_any_order(family, reordered):
    model, program = quantized_model(family, list(ENCODINGS.values()), reordered)
    expected = PlainForward(model)
    assert expected.error_of(Ranks(program, 2, on_reference)) < ROUNDED
    assert expected.error_of(Ranks(program, 4, on_cpp)) < ROUNDED


def test_groups_that_are_cut_keep_scales_too_small_for_float16(tmp_path, device):  # noqa: F811
    model = models.tiny("llama", **quantized.SIZES | {"intermediate_size": 128})
    mlp = model.model.layers[0].mlp
    mlp.up_proj.weight *= 1e4
    mlp.down_proj.weight *= 1e-4
    quantized.save_quantized(model, tmp_path, partial(quantized.fp8, block=(128, 128)))
    program = quantized.program_in(tmp_path)
    assert_equals_one_rank(program, 4)
    assert_equals_one_rank(program, 4, on_cpp, ROUNDED)
    with without_trials():
        ranks = Ranks(program, 2, lambda part: fused_on_gpu(part, device, torch.float32))
    assert_gives(ranks, quantized.logits_of(on_reference(program)), EXACT)


def test_every_type_of_gguf():
    program = open_model(path_of("every_type")).describe()
    assert_equals_one_rank(program, 4)
    assert_equals_one_rank(program, 2, on_cpp, ROUNDED)


@pytest.mark.parametrize("name", ["llama", "qwen3_5_moe_text"])
def test_ggufs_reordered_and_stacked_matrices(tmp_path, name):
    for path in (path_of(name), quantized_copy(name, tmp_path)):
        assert_equals_one_rank(open_model(path).describe(), 2)


@pytest.mark.parametrize("quantization", ["int8", "bfloat16"])
def test_floats_that_are_rounded_as_they_load(quantization):
    # With whole groups on each rank, the weights are rounded as on a single one.
    program = described.program_of(models.tiny("qwen3", intermediate_size=256, head_dim=32))
    backend = partial(on_cpp, quantization=quantization)
    assert_equals_one_rank(program, 2, backend, ROUNDED)


class BytesRead(TorchDispatchMode):
    """Counts the bytes that torch takes out of mapped files. Views take none."""

    def __init__(self):
        super().__init__()
        self.count = 0
        self._maps = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.ops.aten.from_file.default:
            self._maps[result.untyped_storage().data_ptr()] = result
        elif not function.is_view:
            for each in tree_leaves(args):
                if torch.is_tensor(each) and each.untyped_storage().data_ptr() in self._maps:
                    self.count += min(each.numel(), result.numel()) * each.itemsize
        return result


def assert_each_rank_reads_a_quarter(program):
    def bytes_read(part):
        with BytesRead() as read:
            DeviceWeights(part, CPU, torch.float32)
        return read.count

    whole = bytes_read(program)
    first, _, _, last = parts_of(program, 4)
    # Each rank has half of the key-value heads, and tiny matrices cannot be cut evenly.
    for part in (first, last):
        assert 0.15 * whole < bytes_read(part) < 0.4 * whole


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_5_moe_text"])
def test_a_rank_reads_only_its_share_of_joined_reordered_and_stacked_floats(tmp_path, name):
    widths = {"intermediate_size": 64, "moe_intermediate_size": 64}
    models.tiny(name, **described.FAMILIES[name] | widths).save_pretrained(tmp_path)
    assert_each_rank_reads_a_quarter(quantized.program_in(tmp_path))


@pytest.mark.parametrize("name", ["awq", "gptq", "mxfp4", "modelopt-nvfp4"])
def test_a_rank_reads_only_its_share_of_the_codes(name):
    assert_each_rank_reads_a_quarter(quantized.program_in(quantized.WRITTEN / name))


@pytest.mark.parametrize("type_name", ["Q4_K", "Q6_K", "Q8_0"])
def test_only_the_blocks_that_hold_a_ranks_columns_are_unpacked(tmp_path, monkeypatch, type_name):
    tensor = FileTensor(tmp_path / "blocks", 0, gguf.GGMLQuantizationType[type_name], (3, 1024))
    # Bytes below 64 make only finite scales.
    data = np.random.default_rng(0).integers(64, size=tensor.byte_count, dtype=np.uint8)
    tensor.path.write_bytes(data.tobytes())
    unpack_rows = mock.Mock(wraps=gguf_tensors.unpack_rows)
    monkeypatch.setattr(gguf_tensors, "unpack_rows", unpack_rows)

    # These columns begin and end inside the K types' second block.
    share = gguf_tensors.as_weight(tensor).columns(torch.arange(288, 480))
    expected = gguf.dequantize(data.reshape(3, -1), tensor.type)[:, 288:480]
    assert isinstance(share, QuantizedWeight)
    torch.testing.assert_close(share.read(), torch.tensor(expected), atol=1e-3, rtol=1e-5)
    assert sum(call.args[1].nbytes for call in unpack_rows.call_args_list) <= data.nbytes / 4
