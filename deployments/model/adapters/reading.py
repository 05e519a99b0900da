"""Reads a PEFT folder into the pairs that a backend packs. Every tensor must be accounted for."""

import re
from pathlib import Path

import torch
from safetensors import safe_open

from deployments.engine.models.tensors import plain_name
from deployments.kernels.adapters import AdapterWeights, LowRank, place
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.settings import LoraSettings, read_settings
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.tensors import describe_wrong_shape, name_some

_SAFETENSORS_FILE = "adapter_model.safetensors"
_PYTORCH_FILE = "adapter_model.bin"
# PEFT, torch.compile and distributed training each wrap the model in modules of their own.
_TRAINING_WRAPPERS = re.compile(
    r"^((module|_orig_mod)\.)*base_model\.model\.|_(orig_mod|(checkpoint|fsdp)_wrapped_module)\."
)
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<factor>(embedding_)?[AB])(\.default)?(\.weight)?")
_WHOLE_MATRIX = re.compile(r"(?P<module>.+?)(\.base_layer)?\.weight")
_KEPT_TYPES = (torch.bfloat16, torch.float16, torch.float32)


def read_adapter(folder: Path, base: ServedBase) -> AdapterWeights:
    """Raises a LoadError that says why, unless the whole adapter can be applied to this base."""
    settings = read_settings(folder)
    factors: dict[str, dict[str, torch.Tensor]] = {}
    others = {}
    for stored_name, tensor in _read_tensors(folder).items():
        name = _TRAINING_WRAPPERS.sub("", stored_name)
        if match := _FACTOR.fullmatch(name):
            factors.setdefault(match["module"], {})[match["factor"]] = tensor
        else:
            others[name] = tensor
    if not factors:
        raise LoadError("it has no LoRA tensors")
    pairs = {module: _pair_of(module, found, settings) for module, found in factors.items()}
    reached = _fit_to_base(pairs, base, settings)
    base.require_same(settings, reached.keys())
    _refuse_trained_weights(others, base)
    return place(reached, base.program)


def _read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    """Like PEFT, prefers the safetensors file."""
    path = folder / _SAFETENSORS_FILE
    try:
        if path.is_file():
            return _read_safetensors(path)
        path = folder / _PYTORCH_FILE
        contents = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach() for name, tensor in contents.items()}
    except Exception as error:
        raise LoadError(f"{path.name} cannot be read: {error}") from error


def _read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    # A mapped file would end the whole replica if someone overwrote it at this moment.
    with safe_open(path, framework="pt", backend="pread") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def _pair_of(module: str, factors: dict[str, torch.Tensor], settings: LoraSettings) -> LowRank:
    """`factors` holds the module's tensors by what follows `lora_` in their names."""
    if factors.keys() not in ({"A", "B"}, {"embedding_A", "embedding_B"}):
        found = " and ".join(f"lora_{name}" for name in sorted(factors))
        raise LoadError(f"{module} has {found}, and needs one lora_A and one lora_B")
    first, second = (_checked(f"{module}.lora_{name}", factors[name]) for name in sorted(factors))
    rank = settings.rank_of(module)
    if first.shape[0] != rank or second.shape[1] != rank:
        raise LoadError(
            f"its config gives {module} a rank of {rank}, "
            f"but the tensors' shapes are {list(first.shape)} and {list(second.shape)}"
        )
    if "A" in factors:
        return LowRank(first, second, settings.scale_of(module))
    # An embedding's matrix has a row for each token, so its change is the transpose of B @ A.
    return LowRank(second.T, first.T, settings.scale_of(module))


def _checked(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.float64:
        tensor = tensor.float()
    if tensor.dtype not in _KEPT_TYPES:
        raise LoadError(f"{name} has the dtype {tensor.dtype}, which is not supported")
    if tensor.ndim < 2:
        raise LoadError(f"{name} has the shape {list(tensor.shape)}, and is not a matrix")
    if not tensor.isfinite().all():
        raise LoadError(f"{name} has values that are not finite")
    return tensor


def _fit_to_base(
    pairs: dict[str, LowRank], base: ServedBase, settings: LoraSettings
) -> dict[str, LowRank]:
    """Returns the pairs by the names that the base's modules have."""
    reached = {}
    unreached = []
    misshapen = []
    for module, pair in pairs.items():
        name = plain_name(module)
        if name in reached:
            raise LoadError(f"it has two sets of tensors for {name}")
        if name not in base.shapes:
            # Training on text leaves a vision tower's pairs at zero, where they change nothing.
            if pair.up.any():
                unreached.append(module)
            continue
        shape = (*pair.up.shape[:-1], *pair.down.shape[1:])
        if shape != base.shapes[name]:
            misshapen.append(describe_wrong_shape(module, shape, base.shapes[name]))
        reached[name] = pair
    trained_on = settings.base_model_name_or_path or "not named"
    if misshapen:
        raise LoadError(
            f"it is for a different base ({trained_on}): "
            f"the shape is wrong for {name_some(misshapen)}"
        )
    if unreached or not reached:
        raise LoadError(
            f"it changes {name_some(unreached or pairs)}, which this model lacks or cannot adapt. "
            "Either it is for a different base, or it targets experts, a vision tower or kv_b_proj"
        )
    return reached


def _refuse_trained_weights(tensors: dict[str, torch.Tensor], base: ServedBase) -> None:
    """Beside an adapter of the embeddings, PEFT saves a copy of them, and only that is harmless."""
    biases = [name for name in tensors if name.endswith(".bias")]
    if biases:
        raise LoadError(f"it has trained biases, which are not supported: {name_some(biases)}")
    unused = []
    for name, tensor in tensors.items():
        match = _WHOLE_MATRIX.fullmatch(name)
        module = plain_name(match["module"]) if match else name
        if module not in base.tables:
            unused.append(name)
        elif not base.has_table(module, tensor):
            raise LoadError(
                f"its {name} differs from the model's: it is for a different base, "
                "or its embeddings were extended or trained, which is not supported"
            )
    if unused:
        raise LoadError(f"it has tensors that would not be applied: {name_some(unused)}")
