"""Chooses a kernel for each kind of operation in a program.

A Triton kernel is used only after it has matched the reference on the device at hand, at every
shape that the program gives it.
"""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from functools import partial

import torch

from deployments.kernels import operations
from deployments.kernels.cuda import attention_check, trials
from deployments.kernels.cuda.matmul_check import Product
from deployments.kernels.operations import Operation, Value
from deployments.kernels.program import Program
from deployments.kernels.reference.attention import attend_with, options_of
from deployments.kernels.reference.forward import Kernel, Kernels
from deployments.kernels.reference.fp8_cache import UNSCALED
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.reference.weights import DeviceWeights, Matrix
from deployments.kernels.weights import Linear

_WITH_TRITON_KERNELS = (
    operations.Normalise,
    operations.Add,
    operations.Activate,
    operations.Project,
    operations.PrepareHeads,
    operations.Attend,
    operations.MixExperts,
    operations.Convolve,
    operations.Scan,
)


def triton_kernels(program: Program) -> Kernels:
    """Triton is imported only now, so that a host without it still gets the reference."""
    from deployments.kernels.cuda import (
        triton_attention,
        triton_convolution,
        triton_experts,
        triton_heads,
        triton_layers,
        triton_scan,
    )

    return {
        operations.Normalise: triton_layers.normalise,
        operations.Add: partial(triton_layers.add, _norms_after_sums(program)),
        operations.Activate: triton_layers.activate,
        operations.Project: triton_layers.project,
        operations.PrepareHeads: triton_heads.prepare_heads,
        operations.Attend: partial(attend_with, triton_attention.paged_attention),
        operations.MixExperts: triton_experts.mix_experts,
        operations.Convolve: triton_convolution.convolve,
        operations.Scan: triton_scan.scan,
    }


def checked_kernels(
    program: Program, weights: DeviceWeights, fp8_cache: bool = False
) -> tuple[Kernels, list[str]]:
    """The Triton kernels that pass their trials, and for each of the others, why it failed."""
    passed: dict[type[Operation], Kernel] = {}
    fallbacks = []
    for kind, examples in _examples(program, weights).items():
        trial = partial(_try, program, examples, weights, fp8_cache)
        if reason := trials.reason_for_failure(kind.__name__, trial):
            fallbacks.append(reason)
        else:
            passed[kind] = triton_kernels(program)[kind]
    return passed, fallbacks


def product_examples(program: Program, weights: DeviceWeights) -> list[Product]:
    """One `Project` or `Logits` of each shape."""
    products = [each for each in program.operations if isinstance(each, Product)]
    return list({_shape_of(each, weights): each for each in products}.values())


@torch.inference_mode()
def _try(
    program: Program, examples: list[Operation], weights: DeviceWeights, fp8_cache: bool
) -> None:
    kernels = triton_kernels(program)
    for operation in examples:
        if isinstance(operation, operations.Attend):
            _try_attend(operation, weights, fp8_cache)
            continue
        for chunks in trials.steps_for(operation):
            trials.try_operation(kernels[type(operation)], operation, weights, chunks, fp8_cache)


def _try_attend(operation: operations.Attend, weights: DeviceWeights, fp8_cache: bool) -> None:
    cache = operation.cache
    options = options_of(operation, weights, trials.FP8_SCALES if fp8_cache else UNSCALED)
    shape = (operation.heads, cache.heads, cache.key_dim, cache.value_dim)
    kind = attention_check.AttentionKind(*shape, options, cache.latent, fp8_cache)
    attention = attention_check.triton_attention()
    attention_check.try_attention(attention, [kind], weights.device, weights.dtype)


def _norms_after_sums(program: Program) -> dict[Operation, operations.Normalise]:
    """For each `Add`, the first norm of its whole result, if there is one."""
    norms: dict[Operation, operations.Normalise] = {}
    for operation in program.operations:
        if isinstance(operation, operations.Normalise):
            producer = operation.source.producer
            if isinstance(producer, operations.Add) and operation.width == producer.width:
                norms.setdefault(producer, operation)
    return norms


def _examples(program: Program, weights: DeviceWeights) -> dict[type[Operation], list[Operation]]:
    """By kind, one operation of each shape. Most layers of a model are alike."""
    norms = _norms_after_sums(program)
    by_shape: dict[Hashable, Operation] = {}
    for operation in program.operations:
        is_plain_matmul = isinstance(operation, operations.Project) and not operation.activation
        if isinstance(operation, _WITH_TRITON_KERNELS) and not is_plain_matmul:
            shape = _shape_of((operation, norms.get(operation)), weights)
            by_shape.setdefault(shape, operation)
    examples: dict[type[Operation], list[Operation]] = {}
    for operation in by_shape.values():
        examples.setdefault(type(operation), []).append(operation)
    return examples


def _shape_of(member: object, weights: DeviceWeights) -> Hashable:
    """All that a kernel is told about an operation or a part of one, except for its numbers."""
    if isinstance(member, Value):
        producer = member.producer
        dtype = trials.result_dtype(producer, weights.dtype)
        return member.start, member.width, producer.width, dtype
    if isinstance(member, torch.Tensor):
        return member.shape
    if isinstance(member, Linear):
        return _shape_of_matrix(weights.matrix(member))
    if isinstance(member, tuple):
        if isinstance(member[0], Linear):
            return _shape_of_matrix(weights.matrix(member))
        return tuple(_shape_of(each, weights) for each in member)
    if is_dataclass(member):
        settings = [getattr(member, each.name) for each in fields(member) if each.init]
        return type(member).__name__, *(_shape_of(each, weights) for each in settings)
    return member


def _shape_of_matrix(matrix: Matrix) -> Hashable:
    weight, bias = matrix
    if isinstance(weight, PackedMatrix):
        return weight.shape, bias is None, weight.encoding, weight.input_order is None
    return weight.shape, bias is None, weight.dtype
