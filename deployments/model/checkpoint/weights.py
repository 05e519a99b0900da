"""Loads a checkpoint's weights into a transformers model."""

from pathlib import Path
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.inspection import task_of

__all__ = ["gpu_dtype", "load_weights", "task_of", "weight_bytes"]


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
) -> Any:
    """Loads the checkpoint with one of transformers' AutoModel classes, ready for inference.

    Weights whose names start with a prefix in `optional` may be missing from the checkpoint.
    """
    disable_progress_bar()
    model, report = auto_class.from_pretrained(
        folder,
        dtype=dtype,
        attn_implementation=attention,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # transformers fills missing weights with random numbers and carries on.
    missing = sorted(name for name in report["missing_keys"] if not name.startswith(optional))
    if missing:
        raise LoadError(
            f"the checkpoint lacks {len(missing)} weights of a {type(model).__name__}, "
            f"such as {missing[0]}"
        )
    return model.eval().requires_grad_(requires_grad=False)
