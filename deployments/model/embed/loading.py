"""Loads an embedding model or a cross-encoder."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from deployments.config import ModelConfig
from deployments.contracts.requests import Task, Tenant
from deployments.engine.encoder import EncoderEngine
from deployments.model.checkpoint.download import LoadError
from deployments.model.checkpoint.weights import gpu_dtype, load_weights, read_json
from deployments.model.embed.heads import EmbeddingHead, Stage, activation
from deployments.model.resources import core_share, usable_cores
from deployments.model.tokens.vocabulary import Vocabulary

_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}


@dataclass(frozen=True)
class LoadedEncoder:
    task: Task
    engine: EncoderEngine
    vocabulary: Vocabulary
    vocab_size: int
    context: int
    width: int
    normalizes: bool
    prefix: str
    lower_case: bool
    truncate: bool
    weight_bytes: int


def load_encoder(
    config: ModelConfig, folder: Path, task: Task, device_name: str = "cpu"
) -> LoadedEncoder:
    if config.quantization != "none" or config.draft_model:
        raise LoadError("quantization and draft_model are only for models that generate text")
    device, model_config = (
        torch.device(device_name),
        AutoConfig.from_pretrained(folder, trust_remote_code=False),
    )
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.encode("a")  # clears any truncation and padding saved with it
    kind = AutoModel if task == "embed" else AutoModelForSequenceClassification
    dtype = torch.float32 if device.type == "cpu" else gpu_dtype(model_config)
    model = load_weights(
        kind, folder, dtype, attention=None, unused=("pooler.",) if task == "embed" else ()
    ).to(device)
    takes_types = (
        "token_type_ids" in inspect.signature(model.forward).parameters
        and "token_type_ids" in tokenizer.model_input_names
    )
    library, head = (
        read_json(folder / "config_sentence_transformers.json"),
        EmbeddingHead(folder, device) if task == "embed" else None,
    )
    score = None if head else _score_activation(model_config, library)
    prefix = (library.get("prompts") or {}).get(library.get("default_prompt_name")) or ""
    if prefix and (head is None or not head.pools_prompt):
        raise LoadError(
            "a default prompt that is left out of the pooling, or is for a reranker, is not supported"
        )

    def forward(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        inputs = {
            name: value.to(device)
            for name, value in batch.items()
            if takes_types or name != "token_type_ids"
        }
        output = model(**inputs)
        rows: torch.Tensor = score(output.logits.float()) if score else output[0]
        return head(rows, inputs["attention_mask"]) if head else rows

    settings = read_json(folder / "sentence_bert_config.json")
    limits = [getattr(model_config, "max_position_embeddings", None), tokenizer.model_max_length]
    context = settings.get("max_seq_length") or min(
        limit for limit in limits if limit and limit > 0
    )
    if (config.max_context or 0) > context:
        raise LoadError(
            f"max_context is {config.max_context}, but the model can be served up to {context} tokens"
        )
    threads = config.num_threads or usable_cores()
    workers = 1 if device.type == "cuda" else min(2, threads)
    pad_id = next(
        (each for each in (model_config.pad_token_id, tokenizer.pad_token_id) if each is not None),
        0,
    )
    model.config.get_text_config().pad_token_id = (
        pad_id  # a decoder finds each input's last token by it
    )
    batch_tokens = config.max_step_tokens or _BATCH_TOKENS[device.type]
    engine = EncoderEngine(forward, pad_id, batch_tokens, workers, core_share(config, device.type))
    sample = tokenizer.encode("a")
    return LoadedEncoder(
        task=task,
        engine=engine,
        vocabulary=Vocabulary(tokenizer),
        vocab_size=model.get_input_embeddings().num_embeddings,
        context=min(config.max_context or context, config.max_prompt_tokens or context),
        width=engine.submit(Tenant(), [(sample, [0] * len(sample))] * 2).result().shape[1],
        normalizes=bool(head and head.normalizes),
        prefix=prefix,
        lower_case=bool(settings.get("do_lower_case")),
        truncate=config.truncation == "auto",
        weight_bytes=sum(parameter.nbytes for parameter in model.parameters()),
    )


def _score_activation(model_config: Any, library: dict[str, Any]) -> Stage:
    if model_config.num_labels != 1:
        raise LoadError(
            f"it is a classifier with {model_config.num_labels} labels, and a reranker has one"
        )
    names = (
        library.get("activation_fn"),
        (getattr(model_config, "sentence_transformers", None) or {}).get("activation_fn"),
        getattr(model_config, "sbert_ce_default_activation_function", None),
    )
    return activation(next(filter(None, names), "Sigmoid"))
