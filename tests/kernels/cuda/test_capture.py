"""Every family's steps are fit for a CUDA graph, shown on torch's meta device.

A meta tensor has a shape and no contents. So a read back to the host fails, and so does an
operation whose result's shape depends on data. Uploads and the batch's lists are forbidden too,
since a graph would repeat what they held when it was captured.
"""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from deployments.kernels import operations
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda import graphs
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.reference import decoder as reference
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.sharding.part import shard_program
from deployments.kernels.transfer import upload
from tests.kernels.cuda.decoders import without_trials
from tests.kernels.cuda.launches import recorded_launches
from tests.support import described, encodings

pytestmark = pytest.mark.usefixtures("device")

META = torch.device("meta")


class SecondOfTwoRanks:
    rank = 1
    size = 2

    def all_reduce(self, tensor):
        pass

    def all_gather(self, tensor):
        return torch.stack([tensor, tensor])


class OnlyOnDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        for each in tree_leaves([arguments, options, result]):
            if isinstance(each, torch.Tensor) and not each.is_meta:
                raise RuntimeError(f"{operator} uses the host's memory")
        return result


class BatchWithoutLists(graphs.DeviceBatch):
    """It keeps only what the decoder looks at to choose a graph."""

    def __init__(self, indices, buffer):
        super().__init__(indices, buffer)
        kept = ("has_adapters", "adapters", "image_rows")
        self.host = SimpleNamespace(**{name: getattr(self.host, name) for name in kept})


@pytest.fixture
def capture_steps(monkeypatch):
    """Warms a decoder up, and returns the names of the kernels in each graph that it captured."""
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [3])
    monkeypatch.setattr(graphs, "mixed_bucket_sizes", lambda step_tokens: [40])
    monkeypatch.setattr(graphs, "DeviceBatch", BatchWithoutLists)
    # Loading does read and write contents, outside any graph.
    monkeypatch.setattr(torch.testing, "assert_close", lambda *tensors, **tolerances: None)
    monkeypatch.setattr(reference, "scale_for", lambda sample: 1.0)
    monkeypatch.setattr(PackedMatrix, "fill", lambda matrix, weight: None)
    for module in ("graphs", "decoder"):
        agree = f"deployments.kernels.cuda.{module}.all_agree"
        monkeypatch.setattr(agree, lambda group, holds, device: holds)

    def capture_steps(program, adapter_slots=0, planted=None, **options):
        captured = []

        def planted_kernel(operation, forward):
            result = usual_kernel(operation, forward)
            if is_capturing:
                planted(result, forward.batch)
            return result

        def capture(step):
            nonlocal is_capturing
            is_capturing = True
            launches.clear()
            with OnlyOnDevice():
                step()
            captured.append({launch.name for launch in launches})
            return lambda: None

        is_capturing = False
        with without_trials(), recorded_launches(run=False) as launches:
            decoder = CudaDecoder(program, META, torch.bfloat16, capture, step_tokens=40, **options)
            usual_kernel = decoder._kernels[operations.Attend]
            if planted:
                decoder._kernels[operations.Attend] = planted_kernel
            decoder.reserve_adapter_slots(adapter_slots)
            decoder.allocate_cache(CacheSizes(4, 4, 2))
            decoder.warm_up(3)
        return captured, decoder.fallbacks

    return capture_steps


def program_of(name):
    return described.program_of(described.oracle(name))


@pytest.mark.parametrize("name", described.FAMILIES)
def test_a_familys_decode_and_mixed_steps_never_wait_for_the_device(capture_steps, name):
    captured, fallbacks = capture_steps(program_of(name))
    assert fallbacks == []
    assert ["attention_kernel" in kernels for kernels in captured] == [True, True]


def test_nor_do_quantized_weights_adapters_or_an_fp8_cache(capture_steps):
    every_encoding = list(encodings.ENCODINGS.values())
    _, program = encodings.quantized_model("qwen3_moe", every_encoding, reordered=True)
    captured, fallbacks = capture_steps(program, adapter_slots=2, fp8_cache=True)
    assert fallbacks == []
    assert all("matmul_kernel" in kernels for kernels in captured)
    assert ["up_kernel" in kernels for kernels in captured] == [False, True, False, True]


@pytest.mark.parametrize("name", ["deepseek_v3", "qwen3_5_moe_text"])
def test_nor_does_a_ranks_part(capture_steps, name):
    captured, fallbacks = capture_steps(shard_program(program_of(name), SecondOfTwoRanks()))
    assert (len(captured), fallbacks) == (2, [])


@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        (lambda result, batch: result.max().item(), "meta"),
        (lambda result, batch: bool(batch.positions[0] > 0), "meta"),
        (lambda result, batch: batch.row_starts.tolist(), "meta"),
        (lambda result, batch: result.nonzero(), "nonzero"),
        (lambda result, batch: result[batch.positions > 0], "nonzero"),
        (lambda result, batch: upload([1], torch.int32, META), "host's memory"),
        (lambda result, batch: max(batch.host.positions), "positions"),
    ],
    ids=["item", "if", "tolist", "nonzero", "mask", "upload", "host list"],
)
def test_a_planted_fault_is_caught(capture_steps, planted, cause):
    captured, (fallback,) = capture_steps(program_of("llama"), planted=planted)
    assert captured == []
    assert cause in fallback
