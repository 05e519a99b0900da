"""Random quantized matrices in every encoding, for the tests of the backends."""

import torch

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.kernels.quantized import Encoding, Quantized
from deployments.kernels.weights import QuantizedWeight, Weight, stack
from tests.support import described

ENCODINGS = {
    "int4": Encoding("int", 4, group=32),
    "int4, offsets, long groups": Encoding("int", 4, group=128, has_offsets=True),
    "int5, offsets": Encoding("int", 5, group=32, has_offsets=True),
    "int6": Encoding("int", 6, group=16),
    "int8, one group": Encoding("int", 8, group=1024),
    "fp4": Encoding("fp4", 4, group=16),
    "fp8": Encoding("fp8", 8, group=32),
}
# From the OCP's specification of microscaling formats.
_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_matrix(shape, encoding, generator, reordered=False):
    """Returns a quantized matrix, and its float32 weights as worked out here."""
    outputs, inputs = shape
    codes = torch.randint(2**encoding.bits, shape, generator=generator, dtype=torch.uint8)
    if encoding.kind == "fp8":
        codes[codes % 128 == 127] = 0  # Those two codes are NaNs.
        values = codes.view(torch.float8_e4m3fn).float()
    elif encoding.kind == "fp4":
        values = _E2M1[codes.long()]
    else:
        values = codes.float() - 2 ** (encoding.bits - 1)

    def for_each_group(size):
        noise = torch.randn(outputs, -(-inputs // encoding.group), generator=generator)
        return (noise * size).half().float()

    group_of_input = torch.arange(inputs) // encoding.group
    scales = for_each_group(0.2 / values.std())
    weights = values * scales[:, group_of_input]
    offsets = None
    if encoding.has_offsets:
        offsets = for_each_group(0.05)
        weights += offsets[:, group_of_input]
    order = None
    if reordered:
        order = torch.randperm(inputs, generator=generator)
        weights[:, order] = weights.clone()
    read_rows = Quantized(encoding, codes, scales, offsets).__getitem__
    return QuantizedWeight(
        shape, encoding=encoding, read_rows=read_rows, input_order=order
    ), weights


def quantized_model(family, encodings, reordered=False):
    """Returns a tiny transformers model, and a program that holds its matrices quantized.

    The matrices take the encodings in turn.
    """
    model = described.tiny_model(family)
    generator = torch.Generator().manual_seed(0)
    weights = {name: Weight(each.shape, each.detach) for name, each in model.state_dict().items()}
    matrices = [
        (name, each)
        for name, each in model.named_parameters()
        if each.ndim == 2 or (each.ndim == 3 and ".experts." in name)
    ]
    for turn, (name, parameter) in enumerate(matrices):
        encoding = encodings[turn % len(encodings)]
        items = []
        for matrix in parameter.view(-1, *parameter.shape[-2:]):
            item, floats = random_matrix(tuple(matrix.shape), encoding, generator, reordered)
            matrix.copy_(floats)
            items.append(item)
        weights[name] = stack(items) if parameter.ndim == 3 else items[0]
    return model, describe(model.config, Tensors.of(weights))
