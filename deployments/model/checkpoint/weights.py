"""Loads a checkpoint's weights into a transformers model, if the two match.

transformers casts any dtype, drops the tensors that it has no place for, fills missing weights
with random numbers, and carries on. A model loaded in that way would serve noise.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from deployments.engine.gpu_memory import GpuMemory
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.inspection import read_model_config
from deployments.model.checkpoint.quantized.settings import quantization_settings
from deployments.model.checkpoint.tensors import (
    StoredTensor,
    describe_wrong_shape,
    name_some,
    stored_tensors,
)
from deployments.model.checkpoint.unused import UnusedTensors


def gpu_dtype(model_config: Any) -> torch.dtype:
    """Returns bfloat16, unless the GPU would emulate it or the checkpoint is in float16."""
    has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if has_native_bfloat16 and model_config.dtype != torch.float16:
        return torch.bfloat16
    return torch.float16


def weight_bytes(model: Any) -> int:
    """Returns the memory that a loaded model's parameters take."""
    return sum(parameter.nbytes for parameter in model.parameters())


def load_weights(
    auto_class: Any,
    folder: Path,
    dtype: torch.dtype | str,
    attention: str | None = "eager",
    optional: tuple[str, ...] = (),
    config: Any = None,
    left_out: Callable[[str], bool] = lambda name: False,
) -> Any:
    """Loads the checkpoint with one of transformers' AutoModel classes, ready for inference.

    Weights whose names start with a prefix in `optional` may be missing from the checkpoint.
    A `config` replaces the checkpoint's own, and `left_out` tells which tensors it has no use for.
    """
    tensors = stored_tensors(folder)
    refuse_quantized(folder, tensors)
    model, report = _from_pretrained(
        auto_class, folder, config=config, dtype=dtype, attn_implementation=attention
    )
    report["unexpected_keys"] = [name for name in report["unexpected_keys"] if not left_out(name)]
    _refuse_mismatch(model, report, tensors, optional)
    return model


def stream_weights(
    auto_class: Any,
    folder: Path,
    dtype: torch.dtype,
    gpu: GpuMemory,
    attention: str | None = "eager",
    optional: tuple[str, ...] = (),
) -> Any:
    """Like `load_weights`, onto a GPU. Raises DoesNotFitError before it reads any weight.

    Given the folder, transformers would keep every file mapped to the end, and the host would
    hold the whole checkpoint. Here a tensor's pages leave the process once it is on the device.
    """
    tensors = stored_tensors(folder)
    refuse_quantized(folder, tensors)
    options = {"dtype": dtype, "attn_implementation": attention}
    with torch.device("meta"):
        empty = auto_class.from_config(read_model_config(folder), **options)
    gpu.require_more(weight_bytes(empty), "the weights")
    state = {tensor.name: _UnreadTensor(tensor) for tensor in tensors}
    model, report = _from_pretrained(
        type(empty), None, config=empty.config, state_dict=state, device_map=gpu.device, **options
    )
    _refuse_mismatch(model, report, tensors, optional)
    return model


def check_weights(
    auto_class: Any, folder: Path, attention: str | None = "eager", optional: tuple[str, ...] = ()
) -> None:
    """Refuses what `load_weights` would, from the tensors' names, dtypes and shapes alone."""
    tensors = stored_tensors(folder)
    refuse_quantized(folder, tensors)
    empty = empty_model(auto_class, folder, attention)
    state = {tensor.name: torch.empty(tensor.shape, device="meta") for tensor in tensors}
    model, report = _from_pretrained(
        type(empty),
        None,
        config=empty.config,
        state_dict=state,
        device_map="meta",
        # transformers would look for kernels for the device, and refuse this one.
        use_kernels=False,
        attn_implementation=attention,
    )
    _refuse_mismatch(model, report, tensors, optional)


def empty_model(auto_class: Any, folder: Path, attention: str | None = "eager") -> Any:
    """The model that the folder's config describes. On the meta device, it takes no memory."""
    with torch.device("meta"):
        return auto_class.from_config(
            read_model_config(folder), attn_implementation=attention, trust_remote_code=False
        )


class _UnreadTensor:
    """Stands in for a slice of a safetensors file, which transformers reads by indexing it."""

    def __init__(self, stored: StoredTensor) -> None:
        self._stored = stored

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._stored.read()[index]


def load_state(
    model_class: Any, config: Any, state: dict[str, torch.Tensor], dtype: torch.dtype
) -> Any:
    """Like `load_weights`, for a checkpoint's tensors that are already read."""
    model, report = _from_pretrained(
        model_class, None, config=config, dtype=dtype, state_dict=state
    )
    _refuse_mismatch(model, report, tensors=[], optional=())
    return model


def _from_pretrained(
    model_class: Any, folder: Path | None, **options: Any
) -> tuple[Any, dict[str, Any]]:
    """Returns the model, and transformers' report of the tensors that did not fit it."""
    disable_progress_bar()
    model, report = model_class.from_pretrained(
        folder,
        trust_remote_code=False,
        output_loading_info=True,
        # Wrong shapes are refused later, by name. The error from transformers names no tensor.
        ignore_mismatched_sizes=True,
        **options,
    )
    return model.eval().requires_grad_(requires_grad=False), report


def refuse_quantized(folder: Path, tensors: list[StoredTensor]) -> None:
    """Refuses a checkpoint that is visibly quantized, before any memory is spent on loading it."""
    signs = []
    quantization = quantization_settings(folder)
    if quantization is not None:
        method = quantization["quant_method"]
        signs.append(f"a quantization_config with the quant_method {method!r}")
    quantized = [tensor for tensor in tensors if tensor.is_quantized_float]
    if quantized:
        signs.append(f"the tensors {name_some(quantized)}")
    if not signs:
        return
    scales = [tensor.name for tensor in tensors if "_scale" in tensor.name]
    if scales:
        signs.append(f"the scales {name_some(scales)}")
    raise LoadError(
        "quantized weights are read only by the fused runner, and only if the checkpoint's "
        "settings name their quant_method. "
        f"This checkpoint has {'; '.join(signs)}"
    )


def _refuse_mismatch(
    model: Any, report: dict[str, Any], tensors: list[StoredTensor], optional: tuple[str, ...]
) -> None:
    """Refuses a model that transformers did not fill with exactly the checkpoint's tensors."""
    unused = UnusedTensors(model)
    missing = [name for name in report["missing_keys"] if not name.startswith(optional)]
    unexpected = [name for name in report["unexpected_keys"] if name not in unused]
    misshapen = [describe_wrong_shape(*mismatch) for mismatch in report["mismatched_keys"]]
    cast = [tensor for tensor in _cast_to_float(model, tensors) if tensor.name not in unused]

    problems = []
    if missing:
        problems.append(f"it lacks {len(missing)} weights: {name_some(missing)}")
    if unexpected:
        problems.append(f"the model has no place for {name_some(unexpected)}")
    if misshapen:
        problems.append(f"the shape is wrong for {name_some(misshapen)}")
    if cast:
        problems.append(f"the dtype is not supported for {name_some(cast)}")
    if problems:
        model_class = type(model).__name__
        raise LoadError(f"the checkpoint does not match a {model_class}: {'; '.join(problems)}")


def _cast_to_float(model: Any, tensors: list[StoredTensor]) -> list[StoredTensor]:
    """Returns the stored integer and boolean tensors for which the model has no such buffer.

    Only the last part of a name is compared, because transformers renames modules as it loads.
    """
    integer_buffers = {
        _last_part(name) for name, buffer in model.named_buffers() if not buffer.is_floating_point()
    }
    return [
        tensor
        for tensor in tensors
        if not tensor.is_plain_float and _last_part(tensor.name) not in integer_buffers
    ]


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]
