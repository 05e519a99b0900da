"""Reads a checkpoint's weights, and tells what kind of model it is."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils.logging import disable_progress_bar

from deployments.contracts.requests import Task
from deployments.model.checkpoint.download import LoadError


def read_json(path: Path) -> Any:
    """An empty object if the checkpoint has no such file."""
    return json.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}


def task_of(folder: Path) -> Task:
    if not (folder / "config.json").is_file():
        raise LoadError(f"{folder} has no config.json")
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder:
        raise LoadError(
            f"this {config.model_type} model is not supported: it is an encoder-decoder model"
        )
    names = config.architectures or []
    if any(name.endswith("ForSequenceClassification") for name in names):
        return "rerank"
    if (folder / "modules.json").is_file():
        return "embed"
    if config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES or getattr(
        config, "is_decoder", False
    ):
        return "generate"
    if other := next(
        (name for name in names if not name.endswith(("Model", "ForMaskedLM", "ForPreTraining"))),
        None,
    ):
        raise LoadError(f"a {other} is not supported: it neither generates, embeds nor ranks")
    return "embed"


def gpu_dtype(model_config: Any) -> torch.dtype:
    native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        torch.bfloat16 if native_bfloat16 and model_config.dtype != torch.float16 else torch.float16
    )


def load_weights(
    kind: Any,
    folder: Path,
    dtype: torch.dtype | str,
    attention: str | None = "eager",
    unused: tuple[str, ...] = (),
) -> Any:
    """`unused` are the starts of the names of weights that may be missing."""
    disable_progress_bar()
    model, report = kind.from_pretrained(
        folder,
        dtype=dtype,
        attn_implementation=attention,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # transformers fills these with random numbers and carries on.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
        raise LoadError(
            f"the checkpoint lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}"
        )
    return model.eval().requires_grad_(False)
