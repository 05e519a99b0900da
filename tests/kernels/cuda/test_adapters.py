"""Adapters on the reference and in Triton, against matrices into which they are merged."""

from unittest.mock import Mock

import pytest
import torch

from deployments.kernels import operations
from deployments.kernels.adapters import LowRank
from deployments.kernels.batch import NO_ADAPTER, Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda import adapter_check, graphs
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.program import Program
from deployments.kernels.reference.adapters import AdapterSlots
from deployments.kernels.reference.decoder import TorchDecoder
from deployments.kernels.weights import Linear
from tests.kernels.cuda.decoders import Recorder, without_trials
from tests.support import encodings

pytestmark = pytest.mark.usefixtures("few_splits")

VOCABULARY = 50
WIDTH = 139
HIDDEN = 135
SLOTS = 3


class Model:
    """An embedding, a gated layer and a head, all quantized. The layer reorders its inputs."""

    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        linears = []
        matrices = []
        for shape in [(VOCABULARY, WIDTH), (2 * HIDDEN, WIDTH), (VOCABULARY, HIDDEN)]:
            encoding = encodings.ENCODINGS["int4"]
            weight, floats = encodings.random_matrix(shape, encoding, generator, len(linears) == 1)
            linears.append(Linear(weight))
            matrices.append(floats)
        self.embed = operations.Embed(linears[0], scale=0.5)
        silu = operations.Activation("silu")
        self.layer = operations.Project(self.embed.output, linears[1], silu, gated=True)
        self.head = operations.Logits(self.layer.output, linears[2], softcap=4)
        self.program = Program(self.head)
        self._matrices = dict(zip(self.program.operations, matrices, strict=True))

    def logits(self, tokens, adapter):
        merged = {operation: matrix.clone() for operation, matrix in self._matrices.items()}
        for operation, pairs in adapter.items():
            for each in pairs:
                merged[operation][each.start : each.stop] += each.scale * each.up @ each.down
        gate, up = (0.5 * merged[self.embed][tokens] @ merged[self.layer].T).chunk(2, dim=1)
        return 4 * torch.tanh((gate * gate.sigmoid() * up) @ merged[self.head].T / 4)


MODEL = Model()


def pair(rank, inputs, start, stop):
    generator = torch.Generator().manual_seed(rank)
    down = torch.randn(rank, inputs, generator=generator)
    return LowRank(down, torch.randn(stop - start, rank, generator=generator), 0.2 / rank, start)


EVERYWHERE = {
    MODEL.embed: (pair(2, WIDTH, 0, 4), pair(5, WIDTH, 4, 45)),
    MODEL.layer: (pair(70, WIDTH, 0, HIDDEN), pair(1, WIDTH, HIDDEN, 2 * HIDDEN)),
    MODEL.head: (pair(17, HIDDEN, 0, VOCABULARY),),
}
IN_ONE_PART = {MODEL.layer: (pair(8, WIDTH, 257, 269),)}


def assert_serves(decoder, adapters, chunks):
    """`chunks` are pairs of a slot and a length. A chunk's first row of several gets no logits."""
    batch = Batch()
    expected = []
    for slot, length in chunks:
        tokens = [(3 + 11 * (len(batch.tokens) + row)) % VOCABULARY for row in range(length)]
        first = min(1, length - 1)
        batch.add(tokens, 0, Placement([0, 0]), range(first, length), slot)
        expected.append(MODEL.logits(tokens[first:], adapters.get(slot, {})))
    actual = decoder.prepare(batch)().cpu()
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-4, rtol=1e-4)


def graphed_decoder(device, monkeypatch):
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [3])
    recorder = Recorder(device)
    with without_trials():
        decoder = CudaDecoder(MODEL.program, device, torch.float32, recorder)
        decoder.reserve_adapter_slots(SLOTS)
    decoder.allocate_cache(CacheSizes(1))
    decoder.warm_up(3)
    recorder.replayed.clear()
    return decoder, recorder


@pytest.mark.parametrize("backend", [TorchDecoder, CudaDecoder])
def test_adapters_and_the_base_share_a_batch(device, backend):
    with without_trials():
        decoder = backend(MODEL.program, device, torch.float32)
        decoder.reserve_adapter_slots(SLOTS)
    adapters = {0: IN_ONE_PART, 2: EVERYWHERE}
    for slot, adapter in adapters.items():
        decoder.load_adapter(slot, adapter)
    assert_serves(decoder, adapters, [(2, 15), (NO_ADAPTER, 2), (0, 3), (1, 1), (2, 4)])


def test_graphs_serve_adapters_that_come_and_go(device, monkeypatch):
    decoder, recorder = graphed_decoder(device, monkeypatch)
    for adapter in (EVERYWHERE, IN_ONE_PART, {}):
        decoder.load_adapter(1, adapter)
        assert_serves(decoder, {1: adapter}, [(NO_ADAPTER, 1), (1, 1)])
    assert_serves(decoder, {}, [(NO_ADAPTER, 1)])
    assert (recorder.replayed, decoder.fallbacks) == ([1, 1, 1, 0], [])


def test_a_rank_too_large_for_the_kernels_runs_on_the_reference(device, monkeypatch):
    decoder, recorder = graphed_decoder(device, monkeypatch)
    adapters = {0: {MODEL.head: (pair(2049, HIDDEN, 0, VOCABULARY),)}, 1: IN_ONE_PART}
    for slot, adapter in adapters.items():
        decoder.load_adapter(slot, adapter)
    assert_serves(decoder, adapters, [(0, 1), (1, 1)])
    assert recorder.replayed == []
    assert_serves(decoder, adapters, [(1, 1)])
    assert recorder.replayed == [1]


@pytest.mark.parametrize("is_wrong", [False, True])
def test_the_trials_replace_only_wrong_kernels(device, monkeypatch, is_wrong):
    if is_wrong:
        monkeypatch.setattr("deployments.kernels.cuda.triton_adapter_slots.add_adapters", Mock())
    weights = TorchDecoder(MODEL.program, device, torch.float16).weights
    slots, reasons = adapter_check.checked_adapter_slots(SLOTS, MODEL.program, weights)
    assert slots.can_capture(Batch()) != is_wrong
    causes = [reason.partition(" by ")[0] for reason in reasons]
    assert causes == ["Adapters: ValueError: it differs from the reference"] * is_wrong


def test_adapters_keep_to_their_room():
    slots = AdapterSlots(2, torch.device("cpu"), torch.float16)
    size = slots.load(0, IN_ONE_PART)
    assert size == 2 * 8 * (WIDTH + 12)
    slots.room = size
    with pytest.raises(torch.OutOfMemoryError, match="for adapters, of which others hold"):
        slots.load(1, IN_ONE_PART)
    assert slots.load(0, IN_ONE_PART) == size
    assert slots.load(0, {}) == 0
    assert slots.load(1, IN_ONE_PART) == size
