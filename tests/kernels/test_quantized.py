"""The form that all quantized formats are read into."""

import pytest
import torch

from deployments.kernels.quantized import Encoding, quantize_to_int8
from deployments.kernels.weights import Linear, QuantizedWeight, merge
from tests.support.encodings import ENCODINGS, random_matrix


@pytest.mark.parametrize("size", [0, 1e-5, 1e-3, 1, 1e4])
def test_int8_keeps_eight_bits_of_weights_of_any_size(size):
    weights = torch.randn(50, 100, generator=torch.Generator().manual_seed(0)) * size
    error = (quantize_to_int8(weights).dequantized() - weights).abs().max()
    assert error <= weights.abs().max() / 250 + 2**-24


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("fp8", "fp8", ENCODINGS["fp8"]),
        ("int5, offsets", "int6", Encoding("int", 6, group=16, has_offsets=True)),
        ("int8, one group", "int4", Encoding("int", 8, group=32)),
        ("int4", "fp4", None),
    ],
)
def test_joined_and_reordered_matrices_keep_their_weights(first, second, joined):
    generator = torch.Generator().manual_seed(0)
    top, top_floats = random_matrix((5, 80), ENCODINGS[first], generator)
    bottom, bottom_floats = random_matrix((7, 80), ENCODINGS[second], generator)
    order = torch.randperm(12, generator=generator)
    weight = merge(Linear(top), Linear(bottom)).rows(order).weight
    assert torch.equal(weight.read(), torch.cat([top_floats, bottom_floats])[order])
    assert (weight.encoding if isinstance(weight, QuantizedWeight) else None) == joined
