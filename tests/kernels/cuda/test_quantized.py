"""Quantized matrices on the reference and in Triton, against weights that are worked out apart."""

import pytest
import torch

from deployments.kernels import operations
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda import matmul_check, trials
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.operations import Activation, Routing
from deployments.kernels.program import Program
from deployments.kernels.quantized import Encoding
from deployments.kernels.reference import packed
from deployments.kernels.reference.decoder import TorchDecoder
from deployments.kernels.weights import Linear, Weight
from tests.kernels.cuda.decoders import without_trials
from tests.kernels.cuda.parts import inputs, kernel_and_weights
from tests.support import described, encodings

ENCODINGS = encodings.ENCODINGS | {
    "int8, offsets, groups of 48": Encoding("int", 8, group=48, has_offsets=True)
}
CPU = torch.device("cpu")
TOKENS = [5, 9, 3, 7, 11]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_matrix(shape, encoding, reordered=False):
    return encodings.random_matrix(shape, encoding, torch.default_generator, reordered)


def pack(weight, device):
    matrix = packed.PackedMatrix.empty([weight], device)[0]
    matrix.fill(weight)
    return matrix


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert (actual.cpu().float() - expected).abs().max() <= tolerance * expected.abs().max()


def logits_of(decoder):
    decoder.allocate_cache(CacheSizes(1, 1, 1))
    batch = Batch()
    batch.add(TOKENS, 0, Placement([0], [0], write_slot=0), range(len(TOKENS)))
    return decoder.prepare(batch)()


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize("name", ENCODINGS)
def test_the_reference_packs_and_widens_in_pieces(monkeypatch, name, reordered):
    monkeypatch.setattr(packed, "_CODES_AT_ONCE", 2000)
    weight, floats = random_matrix((37, 171), ENCODINGS[name], reordered)
    matrix = pack(weight, CPU)
    assert matrix.codes.nbytes == 37 * 192 * weight.encoding.bits // 8
    source = torch.randn(3, 171)
    bias = torch.randn(37)
    assert_close(packed.multiply_packed(source, matrix, bias), source @ floats.T + bias)
    tokens = torch.tensor([36, 0, 36], dtype=torch.int32)
    assert torch.equal(packed.look_up(matrix, tokens), weight.read()[tokens])


@pytest.mark.parametrize(
    ("name", "rows", "reordered"),
    [(name, 3, False) for name in ENCODINGS] + [("int5, offsets", 40, True), ("fp4", 131, False)],
)
def test_triton_multiplies_by_odd_sides(device, name, rows, reordered):
    weight, floats = random_matrix((70, 299), ENCODINGS[name], reordered)
    source = torch.randn(rows, 304).to(device)[:, 5:]
    bias = torch.randn(70)
    actual = matmul_check.triton_matmul()(source, pack(weight, device), bias.to(device))
    assert_close(actual, source.cpu() @ floats.T + bias)


@pytest.mark.parametrize("group", [32, 128, 304])
def test_fp8_units_round_only_the_inputs(device, fp8_units, group):
    weight, floats = random_matrix((40, 299), Encoding("fp8", 8, group))
    matrix = pack(weight, device)

    def product_of(source):
        return matmul_check.triton_matmul()(source.to(device, torch.float16), matrix, None)

    # FP8 holds these exactly, at a scale that differs between rows and between runs of inputs.
    source = torch.randint(-7, 8, (3, 299)).float()
    source[:, ::32] = 7
    source *= torch.tensor([[1], [0], [0.25]]) * 2.0 ** (torch.arange(299) // 128)
    assert_close(product_of(source), source @ floats.T, 2e-3)

    source = torch.randn(3, 299)
    expected = source @ floats.T
    assert 0.01 < (product_of(source).cpu() - expected).norm() / expected.norm() < 0.04


def assert_experts_agree(encoding, device, rows, dtype=torch.float32, tolerance=1e-5):
    """Only some of the experts reorder their inputs, and each in its own way."""
    source, router_logits = inputs(75, 3)
    quantized = []
    floats = []
    for shape in [(2 * 37, 75)] * 3 + [(75, 37)] * 3:
        weight, matrix = random_matrix(shape, encoding, reordered=len(floats) < 2)
        bias = torch.randn(shape[0])
        quantized.append(Linear(weight, bias))
        floats.append(Linear(Weight(shape, matrix.clone), bias))

    def mixed(linears):
        matrices = (tuple(linears[:3]), tuple(linears[3:]))
        routing = Routing("softmax", 2)
        operation = operations.MixExperts(
            source, router_logits, routing, *matrices, Activation("silu")
        )
        kernel, weights = kernel_and_weights(operation, device, dtype=dtype)
        forward = trials.random_forward(operation, weights, [trials.Chunk(0, rows)])
        return kernel(operation, forward)

    assert_close(mixed(quantized), mixed(floats).cpu().float(), tolerance)


@pytest.mark.parametrize(("name", "rows"), [("int5, offsets", 2), ("fp4", 30)])
def test_triton_multiplies_by_experts(device, name, rows):
    assert_experts_agree(ENCODINGS[name], device, rows)


def test_experts_use_fp8_units(device, fp8_units):
    assert_experts_agree(ENCODINGS["fp8"], device, 2, torch.float16, tolerance=0.08)


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3", "gemma3_text"])
def test_a_quantized_model_on_the_reference(family):
    model, program = encodings.quantized_model(family, list(ENCODINGS.values()), reordered=True)
    decoder = TorchDecoder(program, CPU, torch.float32)
    assert_close(logits_of(decoder), model(torch.tensor([TOKENS])).logits[0], 1e-3)


def test_a_quantized_model_in_triton(device):
    model, program = encodings.quantized_model("qwen3_moe", list(ENCODINGS.values()))
    with without_trials():
        decoder = CudaDecoder(program, device, torch.float32)
    assert_close(logits_of(decoder), model(torch.tensor([TOKENS])).logits[0], 1e-3)


def test_int8_at_load_is_near_the_floats_and_small():
    program = described.program_of(described.oracle("llama"))
    floats = TorchDecoder(program, CPU, torch.float32)
    int8 = TorchDecoder(program, CPU, torch.float32, floats_to_int8=True)
    assert_close(logits_of(int8), logits_of(floats), 0.1)
    assert int8.weight_bytes < 0.4 * floats.weight_bytes


def tied_program(encoding):
    table, floats = random_matrix((40, 64), encoding)
    tied = Linear(table)
    return Program(operations.Logits(operations.Embed(tied).output, tied)), floats


def test_a_tied_table_is_held_once_and_passes_its_trials(device, fp8_units):
    program, floats = tied_program(ENCODINGS["fp8"])
    decoder = CudaDecoder(program, device, torch.float16)
    assert (decoder.weight_bytes, decoder.fallbacks) == (40 * (64 + 2 * 2), [])
    assert_close(logits_of(decoder), floats[TOKENS] @ floats.T, 0.05)
    no_logits = Batch()
    no_logits.add(TOKENS, 0, Placement([0]), range(0))
    assert decoder.prepare(no_logits)().shape == (0, 40)


def test_a_wrong_matmul_is_replaced_and_reported(device, monkeypatch):
    def wrong(*arguments):
        return 1.01 * packed.multiply_packed(*arguments)

    monkeypatch.setattr(matmul_check, "triton_matmul", lambda: wrong)
    program, floats = tied_program(ENCODINGS["int4"])
    decoder = CudaDecoder(program, device, torch.float32)
    (reason,) = decoder.fallbacks
    assert reason.startswith("Quantized matmul: ValueError: it differs from the reference")
    assert_close(logits_of(decoder), floats[TOKENS] @ floats.T)
