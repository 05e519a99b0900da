"""Tells from a checkpoint's configuration files what kind of model the checkpoint holds."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from deployments.contracts.requests import Task
from deployments.model.checkpoint.errors import LoadError

# An encoder embeds text if it was saved bare or with the head that it was pretrained with.
_EMBEDDING_CLASS_SUFFIXES = ("Model", "ForMaskedLM", "ForPreTraining")
_WHISPER_CLASS = "WhisperForConditionalGeneration"


def read_model_config(folder: Path) -> Any:
    """Returns the checkpoint's transformers config, without running any code from its files."""
    if not (folder / "config.json").is_file():
        raise LoadError(f"{folder} has no config.json")
    return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def task_of(folder: Path) -> Task:
    """Tells whether the checkpoint generates text, embeds it, reranks it or transcribes speech."""
    if folder.is_file():  # A GGUF file is served only to generate text.
        return "generate"
    model_config = read_model_config(folder)
    class_names = model_config.architectures or []
    if model_config.model_type == "whisper" and set(class_names) <= {_WHISPER_CLASS}:
        return "transcribe"
    if model_config.is_encoder_decoder:
        family = model_config.model_type
        raise LoadError(f"this {family} model is not supported: it is an encoder-decoder model")
    if any(name.endswith("ForSequenceClassification") for name in class_names):
        return "rerank"
    # Only checkpoints that sentence-transformers saved have a modules.json.
    if (folder / "modules.json").is_file():
        return "embed"
    is_encoder_family = model_config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not is_encoder_family or getattr(model_config, "is_decoder", False):
        return "generate"
    for name in class_names:
        if not name.endswith(_EMBEDDING_CLASS_SUFFIXES):
            raise LoadError(f"a {name} is not supported: it neither generates, embeds nor ranks")
    return "embed"
