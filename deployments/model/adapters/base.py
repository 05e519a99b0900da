"""Tells whether an adapter was trained on another model than the one that is served.

An adapter records only a name or a path, while the served model may be a copy of that base, a GGUF
file of it or a quantized version. So an adapter is refused only on evidence: the named base's
weights if they are on this node, and otherwise the names, if both are names on the Hub.
"""

from collections.abc import Collection
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache

from deployments.engine.models.tensors import plain_name
from deployments.kernels.adapters import adaptable_operations, matrix_of, origins_of
from deployments.kernels.operations import Project
from deployments.kernels.origins import Origin
from deployments.kernels.program import Program
from deployments.kernels.weights import QuantizedWeight, Weight
from deployments.model.adapters.names import name_different_models
from deployments.model.adapters.settings import CONFIG_FILE, LoraSettings
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.tensors import StoredTensor, stored_tensors

# How far a row may be from its copy, as a share of its length.
_ROUNDING_ERROR = 0.01
_QUANTIZATION_ERROR = 0.25
_ROWS_AT_ONCE = 1024
_SAMPLED_ROWS = 64
_SAMPLED_MATRICES = 8


class ServedBase:
    """The served model, as far as an adapter must agree with it."""

    def __init__(self, program: Program, source: str) -> None:
        """`program` may be one rank's part. Adapters are still checked against the whole."""
        self.program = program
        self.shapes: dict[str, tuple[int, int]] = {}
        """The outputs and inputs of each module that an adapter can change."""
        self.tables: dict[str, Weight] = {}
        """The embeddings and the output matrix, by module."""
        self._source = source
        self._is_quantized = False
        for operation in adaptable_operations(program.whole):
            linear = matrix_of(operation)
            self._is_quantized |= isinstance(linear.weight, QuantizedWeight)
            for origin in origins_of(operation):
                self.shapes[origin.module] = (origin.module_outputs, linear.inputs)
                if not isinstance(operation, Project):
                    self.tables[origin.module] = linear.weight

    def has_table(self, module: str, copy: torch.Tensor) -> bool:
        """Whether `copy` is one of `tables`, in every row that it has.

        Trainers often cut off the last rows, which only pad the vocabulary to a round size.
        """
        weight = self.tables[module]
        if copy.shape[1:] != weight.shape[1:] or not 0 < len(copy) <= weight.shape[0]:
            return False
        parts = torch.arange(len(copy)).split(_ROWS_AT_ONCE)
        return all(_has_rows(weight, rows, copy[rows]) for rows in parts)

    def require_same(self, settings: LoraSettings, modules: Collection[str]) -> None:
        """Raises LoadError if the adapter of these modules is known to be for another base."""
        named = settings.base_model_name_or_path
        if not named or named == self._source:
            return
        stored = _matrices_on_this_node(named, settings.revision)
        is_same = self._compare_weights(stored, modules)
        if is_same is None:
            is_same = not name_different_models(named, self._source, self._is_quantized)
        if not is_same:
            raise LoadError(
                f"it was trained on a different base, {named}. To serve it on this model all the "
                f"same, remove base_model_name_or_path from its {CONFIG_FILE}"
            )

    def _compare_weights(
        self, stored: dict[str, StoredTensor], modules: Collection[str]
    ) -> bool | None:
        """Whether some rows of the two models agree, or None if that does not settle it."""
        sampled = set(self.tables)
        # Quantizing may rescale a layer's matrices, and moves them further than fine-tuning does.
        if not self._is_quantized:
            sampled.update(sorted(modules)[:: max(1, len(modules) // _SAMPLED_MATRICES)])
        compared = set()
        for operation in adaptable_operations(self.program.whole):
            for origin in origins_of(operation):
                theirs = stored.get(origin.module)
                if origin.module not in sampled or theirs is None:
                    continue
                if not _samples_agree(matrix_of(operation).weight, origin, theirs):
                    return False
                compared.add(origin.module)
        return True if compared - self.tables.keys() else None


def _matrices_on_this_node(named: str, revision: str | None) -> dict[str, StoredTensor]:
    """The float matrices of a base by module, if it is in a folder or in the Hub's cache."""
    try:
        folder = Path(named)
        if not folder.is_absolute():
            config = try_to_load_from_cache(named, "config.json", revision=revision)
            if not isinstance(config, str):
                return {}
            folder = Path(config).parent
        tensors = stored_tensors(folder)
    except (LoadError, OSError, ValueError):
        return {}
    return {
        plain_name(each.name).removesuffix(".weight"): each
        for each in tensors
        if each.is_plain_float and len(each.shape) == 2
    }


def _samples_agree(weight: Weight, origin: Origin, theirs: StoredTensor) -> bool:
    # Tools pad a vocabulary to different sizes, so only the rows that both have are compared.
    shared = (origin.rows < theirs.shape[0]).nonzero().flatten()
    if theirs.shape[1] != weight.shape[1] or not len(shared):
        return False
    picked = shared[:: max(1, len(shared) // _SAMPLED_ROWS)]
    return _has_rows(weight, origin.start + picked, theirs.read()[origin.rows[picked]])


def _has_rows(weight: Weight, rows: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether these rows of a matrix are as near to `expected` as its type allows."""
    error = _QUANTIZATION_ERROR if isinstance(weight, QuantizedWeight) else _ROUNDING_ERROR
    expected = expected.float()
    distances = (weight.rows(rows).read().to("cpu", torch.float32) - expected).norm(dim=1)
    lengths = expected.norm(dim=1)
    # The rows of tokens that were never trained are too short to be a measure.
    return bool((distances <= error * lengths.clamp(min=lengths.mean())).all())
