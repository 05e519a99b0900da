"""Files from llama.cpp's tools give the logits of the models that they were made from."""

import gguf
import numpy as np
import psutil
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.fused import FusedRunner, fused_on_cpu
from deployments.engine.sequence import LoadedAdapter, SamplingParams, Sequence
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.weights import QuantizedWeight
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.reading import read_adapter
from deployments.model.checkpoint.gguf import served
from deployments.model.checkpoint.gguf.config import read_config
from deployments.model.checkpoint.gguf.header import FileTensor, read_header
from deployments.model.checkpoint.gguf.tensors import as_weight
from deployments.model.checkpoint.gguf.weights import read_weights
from deployments.model.checkpoint.stored import open_model
from tests.kernels.cuda.interpreter import speed_up_interpreter
from tests.support import gguf_files, needs
from tests.support.adapters import with_adapter
from tests.support.engines import assert_matches, drain, engine_for, random_prompts
from tests.support.gguf_files import MODELS, contents, original, path_of, write

EXACT = 1e-3
# The kernels round the scales of the K types to float16, and those on a CPU their inputs too.
ROUNDED = 0.05


def error_of(path, oracle, library=None):
    return PlainForward(oracle).error_of(fused_on_cpu(open_model(path).describe(), library))


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_gives_the_logits_of_the_original(name):
    assert error_of(path_of(name), original(name)) < EXACT


def test_every_served_architecture_has_a_converted_model():
    found = {read_header(path_of(name)).metadata["general.architecture"] for name in MODELS}
    assert found == set(served.ARCHITECTURES)


@pytest.mark.parametrize("type_name", served.TYPES)
def test_any_block_gives_the_weights_that_the_gguf_library_reads(tmp_path, type_name):
    tensor = FileTensor(tmp_path / "blocks", 32, Type[type_name], (5, 512))
    # Random bytes set bits that a quantizer seldom does.
    data = np.random.default_rng(0).integers(256, size=tensor.byte_count, dtype=np.uint8)
    tensor.path.write_bytes(bytes(32) + data.tobytes())
    rows = torch.tensor([4, 0, 3, 3])
    with np.errstate(all="ignore"):
        expected = torch.tensor(gguf.dequantize(data.reshape(5, -1), tensor.type))[rows]
        weight = as_weight(tensor).rows(rows)
        actual = weight.read().float()
    is_finite = expected.isfinite()
    sizes = expected.nan_to_num(0, 0, 0).unflatten(1, (-1, 32)).abs().amax(2)
    assert ((actual - expected).abs() <= 1e-5 * sizes.repeat_interleave(32, 1))[is_finite].all()
    assert is_finite.float().mean() > 0.8
    assert isinstance(weight, QuantizedWeight) == type_name.startswith("Q")


def dequantized_model(path, folder, model):
    """Fills a transformers model with what the gguf library reads from a quantized file."""
    metadata, tensors = contents(path)
    floats = {name: (gguf.dequantize(*tensor), Type.F32) for name, tensor in tensors.items()}
    header = read_header(write(folder / "floats.gguf", metadata, floats))
    for name, weight in read_weights(header, read_config(header)).items():
        model.model.get_parameter(name).copy_(weight.read())
    return model


@pytest.mark.parametrize("backend", ["reference", "C++", "Triton"])
def test_every_type_gives_the_logits_of_its_dequantized_weights(tmp_path, monkeypatch, backend):
    path = path_of("every_type")
    assert len({each.type for each in read_header(path).tensors.values()}) == 9
    oracle = dequantized_model(path, tmp_path, original("qwen3", hidden_size=256))
    program = open_model(path).describe()
    if backend == "Triton":
        device = needs.triton_device()
        if device.type == "cpu":
            speed_up_interpreter(monkeypatch)
        runner = FusedRunner(CudaDecoder(program, device, torch.float32, None))
        oracle = oracle.to(device)
    else:
        library = CpuKernels(needs.cpu_builds()[0], 1) if backend == "C++" else None
        runner = fused_on_cpu(program, library)
    assert PlainForward(oracle).error_of(runner) < ROUNDED
    assert runner.fallbacks == []
    assert runner.weight_bytes < 1.3 * path.stat().st_size


def quantized_copy(name, folder):
    metadata, tensors = contents(path_of(name))
    for key, (data, tensor_type) in tensors.items():
        if tensor_type == Type.F16:
            new_type = Type.Q5_0 if "ffn_gate" in key else Type.Q4_1
            tensors[key] = (gguf.quantize(data.astype(np.float32), new_type), new_type)
    return write(folder / "quantized.gguf", metadata, tensors)


@pytest.mark.parametrize("name", ["llama", "qwen3_5_moe_text"])
def test_reordered_and_stacked_matrices_can_be_quantized(tmp_path, name):
    path = quantized_copy(name, tmp_path)
    oracle = dequantized_model(path, tmp_path, original(name))
    assert error_of(path, oracle, CpuKernels(needs.cpu_builds()[0], 1)) < ROUNDED


def test_joined_experts_and_prediction_layers_change_nothing(tmp_path):
    name = "qwen3_5_moe_text"
    metadata, tensors = contents(path_of(name))
    halves = [tensors.pop(f"blk.0.ffn_{half}_exps.weight")[0] for half in ("gate", "up")]
    tensors["blk.0.ffn_gate_up_exps.weight"] = (np.concatenate(halves, axis=1), Type.F16)
    tensors["blk.2.nextn.enorm.weight"] = tensors["output_norm.weight"]
    metadata |= {"qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 1}
    # Older files give only the interval.
    del metadata["qwen35moe.attention.recurrent_layers"]
    metadata["qwen35moe.full_attention_interval"] = 2
    assert error_of(write(tmp_path / "m.gguf", metadata, tensors), original(name)) < EXACT


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text"])
def test_an_adapter_for_the_original_works_on_the_file(tmp_path, name):
    path = quantized_copy(name, tmp_path)
    base = dequantized_model(path, tmp_path, original(name))
    oracle = with_adapter(base, tmp_path / "adapter", 0, target_modules="all-linear")
    runner = fused_on_cpu(open_model(path).describe(), library=None)
    slots = runner.adapter_slots
    slots.reserve_adapter_slots(1)
    slots.load_adapter(0, read_adapter(tmp_path / "adapter", ServedBase(slots.program, str(path))))
    params = SamplingParams(max_tokens=1, temperature=0, logprobs=3, score_prompt=True)
    sequence = Sequence(*random_prompts([12]), params, adapter=LoadedAdapter("adapter", 0))
    outputs = drain(engine_for(runner), [sequence])[sequence]
    assert_matches(oracle, [(sequence, [output.score for output in outputs])])


def test_a_split_set_gives_the_same_logits(tmp_path):
    write(tmp_path / "m.gguf", *contents(path_of("qwen3")), split_max_tensors=5)
    assert error_of(tmp_path / "m-00001-of-00003.gguf", original("qwen3")) < EXACT


@pytest.mark.parametrize("name", ["llama", "every_type"])
def test_no_part_of_the_file_stays_mapped(name):
    program = open_model(path_of(name)).describe()
    runner = fused_on_cpu(program, CpuKernels(needs.cpu_builds()[0], 1))
    mapped = [each.path for each in psutil.Process().memory_maps()]
    assert runner.weight_bytes > 0
    assert [path for path in mapped if str(gguf_files.FOLDER) in path] == []
