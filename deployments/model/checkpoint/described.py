"""Reads a checkpoint as a program of our own description, if the two match.

Nothing large is read here. The program's matrices stay in their files until a backend copies each
to where it will live.
"""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from deployments.engine.images.tower import TOWERS
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.families import FAMILIES, describe
from deployments.engine.models.tensors import Tensors, plain_name
from deployments.kernels.program import Program
from deployments.kernels.weights import Weight
from deployments.model.checkpoint.quantized.fitting import (
    ignore_filler_biases,
    require_model_shapes,
)
from deployments.model.checkpoint.quantized.reading import holds_codes, read_weights
from deployments.model.checkpoint.quantized.variants import read_format
from deployments.model.checkpoint.tensors import name_some, stored_tensors
from deployments.model.checkpoint.unused import UnusedTensors
from deployments.model.checkpoint.weights import refuse_quantized

# These models give their text to an ordinary decoder, which can serve text without the rest.
_WRAPPERS = {*TOWERS, "gemma4"}
_OUTPUT_MATRIX = "lm_head.weight"


def has_description(model_config: Any, with_images: bool) -> bool:
    """Whether the model's family is described. Its settings may still rule the description out."""
    family = model_config.model_type
    if model_config.get_text_config().model_type not in FAMILIES:
        return False
    if with_images:
        return family in TOWERS
    return family in FAMILIES or family in _WRAPPERS


def decoder_config(model_config: Any) -> Any:
    """The config of the model's text part, complete in itself."""
    config = copy.deepcopy(model_config.get_text_config())
    if getattr(model_config, "tie_word_embeddings", False):
        config.tie_word_embeddings = True
    return config


def describe_checkpoint(folder: Path, model_config: Any) -> Program:
    """Raises UnsupportedModelError unless the description accounts for every tensor."""
    stored_format = read_format(folder)
    stored = stored_tensors(folder)
    if stored_format is None:
        refuse_quantized(folder, stored)
        tensors = Tensors.of({each.name: each.as_weight() for each in stored})
    else:
        tensors = Tensors.of(read_weights(stored, stored_format, model_config.model_type))
        expected = _shapes_of(_skeleton(decoder_config(model_config)))
        require_model_shapes(tensors, expected)
        ignore_filler_biases(tensors, expected)
    program = describe_tensors(tensors, model_config)
    taken_as_floats = {name for name in tensors.used if not holds_codes(tensors.by_name[name])}
    needs_scale = [
        each
        for each in stored
        if plain_name(each.name) in taken_as_floats and not each.is_plain_float
    ]
    if needs_scale:
        raise UnsupportedModelError(f"the dtype is not supported for {name_some(needs_scale)}")
    return program


def describe_tensors(tensors: Tensors, model_config: Any) -> Program:
    """Like `describe_checkpoint`, for tensors that have transformers' names and shapes."""
    config = decoder_config(model_config)
    program = describe(config, tensors)

    skeleton = _skeleton(config)
    harmless = UnusedTensors(skeleton)
    left_over = [name for name in tensors.by_name.keys() - tensors.used if name not in harmless]
    if left_over:
        raise UnsupportedModelError(f"the description has no place for {name_some(left_over)}")
    _require_expected_shapes(tensors, skeleton)
    return program


def describe_config(model_config: Any) -> Program:
    """The program that a sound checkpoint with this config would give, with zeros as weights."""
    config = decoder_config(model_config)
    shapes = _shapes_of(_skeleton(config))
    if config.tie_word_embeddings:
        del shapes[_OUTPUT_MATRIX]
    zero = torch.zeros(())
    weights = {
        name: Weight(tuple(shape), partial(zero.expand, shape)) for name, shape in shapes.items()
    }
    return describe(config, Tensors.of(weights))


def _skeleton(config: Any) -> Any:
    """On the meta device, transformers' model has names and shapes but takes no memory."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config)


def _shapes_of(skeleton: Any) -> dict[str, tuple[int, ...]]:
    return {plain_name(name): each.shape for name, each in skeleton.state_dict().items()}


def _require_expected_shapes(tensors: Tensors, skeleton: Any) -> None:
    """A description takes sizes and biases from the tensors, so they are checked here."""
    expected = _shapes_of(skeleton)
    found = {name: tensors.by_name[name].shape for name in tensors.used}
    if _OUTPUT_MATRIX not in found:  # It is tied to the embedding.
        del expected[_OUTPUT_MATRIX]
    # transformers stacks the experts' matrices under other names. The operations check those.
    names = [name for name in expected.keys() | found.keys() if ".experts." not in name]
    wrong = [name for name in names if expected.get(name) != found.get(name)]
    if wrong:
        raise UnsupportedModelError(f"its config does not match the tensors {name_some(wrong)}")
