"""Turns a quantized checkpoint's tensors into the weights that its unquantized twin would have."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from deployments.kernels.weights import QuantizedWeight, Weight, stack
from deployments.model.checkpoint.quantized import awq_gptq, mxfp4, scaled
from deployments.model.checkpoint.quantized.schemes import Format, Scheme
from deployments.model.checkpoint.quantized.stored import StoredMatrix
from deployments.model.checkpoint.tensors import StoredTensor


class _Layout(NamedTuple):
    read: Callable[[StoredMatrix, Sequence[Scheme]], QuantizedWeight]
    codes: tuple[str, ...]
    """The roles that a matrix's codes may have."""
    roles: tuple[str, ...]
    """The roles of all its tensors."""


def _gptq_layout(zero_points_less_one: bool) -> _Layout:
    read = partial(awq_gptq.read_gptq, zero_points_less_one=zero_points_less_one)
    return _Layout(read, awq_gptq.CODES, awq_gptq.ROLES)


_LAYOUTS = {
    "scaled": _Layout(scaled.read, scaled.CODES, scaled.ROLES),
    "awq": _Layout(awq_gptq.read_awq, awq_gptq.CODES, awq_gptq.ROLES),
    "gptq": _gptq_layout(zero_points_less_one=True),
    "gptq_v2": _gptq_layout(zero_points_less_one=False),
    "mxfp4": _Layout(mxfp4.read, mxfp4.CODES, mxfp4.ROLES),
}

# Stacked experts are one parameter and no module, so a role follows their name after an underscore.
_STACKED_EXPERTS = re.compile(r"(?P<module>.*\.experts\.[a-z_]+?_proj)(?:[._](?P<role>\w+))?")
_STACKED_ROLES = {None: "weight", "scale": "weight_scale", "scale_inv": "weight_scale_inv"}
# Activations and the KV cache are not rounded to a checkpoint's scales, so those are not needed.
_FOR_ACTIVATIONS = re.compile(
    r"(input|output|activation|q|k|v|kv|prob)_(global_scale|scale|scale_ub|zero_point)|[kv]_bias"
)
# Some exports from ModelOpt keep its quantizers' own state, beside the scales that came from it.
_QUANTIZER_STATE = ("_amax", "_double_scale")


def read_weights(
    stored: Iterable[StoredTensor], stored_format: Format, family: str
) -> dict[str, Weight]:
    """Returns each weight by its name. Raises LoadError for a matrix whose tensors do not fit."""
    layout = _LAYOUTS[stored_format.layout]
    weights = {}
    by_module: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    for tensor in stored:
        module, role = _module_and_role(tensor.name)
        if role in layout.roles:
            if twin := by_module[module].get(role):
                raise StoredMatrix(module, {}).error(f"it has both {twin.name} and {tensor.name}")
            by_module[module][role] = tensor
        elif not _FOR_ACTIVATIONS.fullmatch(role) and role not in _QUANTIZER_STATE:
            weights[tensor.name] = tensor.as_weight()

    for module, tensors in by_module.items():
        matrix = StoredMatrix(module, tensors)
        is_stacked = _STACKED_EXPERTS.fullmatch(module) is not None
        name = module if is_stacked else f"{module}.weight"
        if name in weights:
            raise matrix.error(f"the checkpoint also has it unquantized, as {name}")
        if tensors.keys() == {"weight"} and tensors["weight"].is_plain_float:
            weights[name] = tensors["weight"].as_weight()
        elif is_stacked:
            weights[name] = _read_stacked(matrix, stored_format, family)
        else:
            weights[name] = layout.read(matrix, stored_format.schemes)
    return weights


def holds_codes(weight: Weight) -> bool:
    """Whether a weight is a quantized matrix, or a stack of them."""
    return isinstance(weight.items[0] if weight.items else weight, QuantizedWeight)


def _module_and_role(name: str) -> tuple[str, str]:
    if match := _STACKED_EXPERTS.fullmatch(name):
        return match["module"], _STACKED_ROLES.get(match["role"], match["role"])
    module, _, role = name.rpartition(".")
    return module, role


def _read_stacked(matrix: StoredMatrix, stored_format: Format, family: str) -> Weight:
    layout = _LAYOUTS[stored_format.layout]
    codes = matrix.tensor(*layout.codes)
    count, *_ = matrix.dimensions(codes, 4 if stored_format.layout == "mxfp4" else 3)
    experts = matrix.experts(count)
    # gpt-oss has its experts as [inputs, outputs], and only MXFP4 turns them round.
    if family == "gpt_oss" and stored_format.layout == "scaled":
        experts = [expert.transposed() for expert in experts]
    return stack([layout.read(expert, stored_format.schemes) for expert in experts])
