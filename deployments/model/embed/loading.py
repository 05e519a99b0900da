"""Loads an embedding model or a reranker into an encoder engine."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification

from deployments.config import ModelConfig
from deployments.contracts.requests import Task, Tenant
from deployments.engine.encoder import CPU_FREE_PADDING, EncoderEngine, Forward
from deployments.engine.gpu_memory import DoesNotFitError, GpuMemory
from deployments.engine.runners.configs import stated_context
from deployments.kernels.cpu.library import best_cpu_kernels
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json
from deployments.model.checkpoint.inspection import read_model_config
from deployments.model.checkpoint.tokenizer import read_tokenizer
from deployments.model.checkpoint.weights import (
    gpu_dtype,
    load_weights,
    stream_weights,
    weight_bytes,
)
from deployments.model.embed.bert import has_bert_layers, use_kernels
from deployments.model.embed.fitting import EncoderLimits, fit_limits
from deployments.model.embed.heads import EmbeddingHead, Stage, activation
from deployments.model.embed.linear import onednn_is_faster, use_onednn
from deployments.model.resources import core_share, usable_cores
from deployments.model.tokens.vocabulary import Vocabulary

_DEFAULT_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
_MOST_CPU_WORKERS = 2
_TRANSFORMERS = "transformers"
_GENERATION_SETTINGS = ("quantization", "draft_model", "sampling", "kv_cache_dtype")


@dataclass(frozen=True)
class LoadedEncoder:
    """An embedding model or a reranker that is ready to serve, and how to prepare its inputs."""

    task: Task
    engine: EncoderEngine
    vocabulary: Vocabulary
    vocab_size: int
    context: int
    """The most tokens that one input may have."""
    width: int
    """The length of an embedding. A reranker's width is 1."""
    normalizes: bool
    """Whether the model scales its embeddings to a length of 1."""
    prefix: str
    """The checkpoint's default prompt, which goes before every text."""
    lower_case: bool
    """Whether the checkpoint asks for texts to be put in lower case before they are tokenized."""
    truncate: bool
    """Whether an input that is too long is shortened, and not refused, by default."""
    weight_bytes: int
    kernels: str
    """What computes the layers: "transformers", or the instruction set of the C++ kernels."""


def load_encoder(
    config: ModelConfig, folder: Path, task: Task, device_name: str = "cpu"
) -> LoadedEncoder:
    """Loads the checkpoint in `folder` for the task "embed" or "rerank"."""
    refuse_generation_settings(config)
    device = torch.device(device_name)
    model_config = read_model_config(folder)
    # sentence-transformers saves two files of settings beside the model's own config.
    library_settings = read_json(folder / "config_sentence_transformers.json")
    input_settings = read_json(folder / "sentence_bert_config.json")

    tokenizer = read_tokenizer(folder)
    # Encoding a text also clears any truncation and padding that were saved with the tokenizer.
    sample_ids = tokenizer.encode("a")
    gpu = _share_of_gpu(config, device)
    model = _load_transformer(folder, model_config, task, gpu)
    size = weight_bytes(model)
    kernels = _TRANSFORMERS if gpu else _speed_up_on_cpu(model, config)
    pad_id = _pad_id(model_config, tokenizer)
    # A reranker that is built on a decoder finds each input's last token by looking for padding.
    model.config.get_text_config().pad_token_id = pad_id
    # A decoder would otherwise keep every layer's keys and values until the batch ends.
    model.config.get_text_config().use_cache = False

    if task == "embed":
        head = EmbeddingHead(folder, device)
        forward = _embedding_forward(model, tokenizer, head)
    else:
        head = None
        score = score_activation(model_config, library_settings)
        forward = _reranking_forward(model, tokenizer, score)
    prefix = default_prompt(library_settings, head)
    limits = EncoderLimits(
        context=context_length(config, model, tokenizer, input_settings),
        batch_tokens=config.max_step_tokens or _DEFAULT_BATCH_TOKENS[device.type],
    )
    if gpu:
        # Some models give no position to padding, so the sample must be another token.
        limits = fit_limits(config, gpu, forward, limits, token_id=int(pad_id == 0))

    engine = _start_engine(config, forward, pad_id, limits.batch_tokens, device, kernels)
    return LoadedEncoder(
        task=task,
        engine=engine,
        vocabulary=Vocabulary(tokenizer),
        vocab_size=model.get_input_embeddings().num_embeddings,
        context=limits.context,
        width=_measure_width(engine, sample_ids),
        normalizes=head is not None and head.normalizes,
        prefix=prefix,
        lower_case=bool(input_settings.get("do_lower_case")),
        truncate=config.truncation == "auto",
        weight_bytes=size,
        kernels=kernels,
    )


def refuse_generation_settings(config: ModelConfig) -> None:
    for key in _GENERATION_SETTINGS:
        if key in config.as_written:
            raise LoadError(f"{key} is only for models that generate text")
    if config.ranks > 1:
        raise LoadError(
            "tensor_parallel, or num_gpus above 1, is only for models that generate text; "
            "to use more GPUs for this one, raise max_replicas"
        )


def _share_of_gpu(config: ModelConfig, device: torch.device) -> GpuMemory | None:
    if device.type != "cuda":
        return None
    return GpuMemory(device, config.share_of_gpu)


def transformer_for(task: Task) -> tuple[Any, tuple[str, ...]]:
    """The task's AutoModel class, and the prefixes of the weights that it can do without."""
    if task == "rerank":
        return AutoModelForSequenceClassification, ()
    # Embeddings are pooled from the token states, so BERT's own pooler layer is never used.
    return AutoModel, ("pooler.",)


def _load_transformer(folder: Path, model_config: Any, task: Task, gpu: GpuMemory | None) -> Any:
    """Loads the bare transformer for embedding, or the one with a scoring layer for reranking."""
    auto_class, optional = transformer_for(task)
    if gpu is None:
        return load_weights(auto_class, folder, torch.float32, attention=None, optional=optional)
    dtype = gpu_dtype(model_config)
    try:
        return stream_weights(auto_class, folder, dtype, gpu, attention=None, optional=optional)
    except DoesNotFitError as error:
        raise LoadError(str(error)) from error


def _speed_up_on_cpu(model: Any, config: ModelConfig) -> str:
    """Gives the model the fastest layers that it can have, and returns their kernels' name."""
    threads = config.num_threads or usable_cores()
    if has_bert_layers(model.config) and (kernels := best_cpu_kernels(threads)):
        use_kernels(model, kernels, threads)
        return kernels.instruction_set
    if onednn_is_faster():
        use_onednn(model)
    return _TRANSFORMERS


def _pad_id(model_config: Any, tokenizer: Any) -> int:
    """Returns the token that fills out the shorter inputs of a batch."""
    for pad_id in (model_config.pad_token_id, tokenizer.pad_token_id):
        if pad_id is not None:
            return int(pad_id)
    return 0


def _embedding_forward(model: Any, tokenizer: Any, head: EmbeddingHead) -> Forward:
    """Returns the function that the engine calls to embed a batch."""
    input_names = _input_names(model, tokenizer)

    def forward(batch: dict[str, Tensor]) -> Tensor:
        inputs = {name: batch[name].to(model.device) for name in input_names}
        token_states = model(**inputs)[0]
        return head(token_states, inputs["attention_mask"])

    return forward


def _reranking_forward(model: Any, tokenizer: Any, score: Stage) -> Forward:
    """Returns the function that the engine calls to score a batch of query and document pairs."""
    input_names = _input_names(model, tokenizer)

    def forward(batch: dict[str, Tensor]) -> Tensor:
        inputs = {name: batch[name].to(model.device) for name in input_names}
        return score(model(**inputs).logits.float())

    return forward


def _input_names(model: Any, tokenizer: Any) -> list[str]:
    """Names the tensors of a batch that the model takes. Only some models take token types."""
    names = ["input_ids", "attention_mask"]
    model_takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
    if model_takes_types and "token_type_ids" in tokenizer.model_input_names:
        names.append("token_type_ids")
    return names


def score_activation(model_config: Any, library_settings: dict[str, Any]) -> Stage:
    """Returns the function that turns a reranker's logit into its score."""
    labels = model_config.num_labels
    if labels != 1:
        raise LoadError(f"it is a classifier with {labels} labels, and a reranker has one")
    # Releases of sentence-transformers have saved the activation's name in three places.
    section_in_config = getattr(model_config, "sentence_transformers", None) or {}
    return activation(
        library_settings.get("activation_fn")
        or section_in_config.get("activation_fn")
        or getattr(model_config, "sbert_ce_default_activation_function", None)
        or "Sigmoid"
    )


def default_prompt(library_settings: dict[str, Any], head: EmbeddingHead | None) -> str:
    """Returns the text that the checkpoint wants before every input. A reranker has no `head`."""
    prompts = library_settings.get("prompts") or {}
    prompt = prompts.get(library_settings.get("default_prompt_name")) or ""
    if prompt and (head is None or not head.pools_prompt):
        raise LoadError(
            "a default prompt that is left out of the pooling, or is for a reranker, "
            "is not supported"
        )
    return prompt


def context_length(
    config: ModelConfig, model: Any, tokenizer: Any, input_settings: dict[str, Any]
) -> int:
    """Returns the most tokens in an input: the checkpoint's limit, or the operator's lower one."""
    stated = [_usable_positions(model), tokenizer.model_max_length]
    limits = [limit for limit in stated if limit and limit > 0]
    longest: int = input_settings.get("max_seq_length") or min(limits)
    if config.max_context and config.max_context > longest:
        raise LoadError(
            f"max_context is {config.max_context}, "
            f"but the model can be served up to {longest} tokens"
        )
    return min(config.max_context or longest, config.max_prompt_tokens or longest)


def _usable_positions(model: Any) -> int | None:
    """RoBERTa and its kin count positions from just after the padding's place in their table.

    On a GPU, a position beyond the table is an error from which the process cannot recover.
    """
    embeddings = getattr(model.base_model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    if isinstance(table, torch.nn.Embedding) and table.padding_idx is not None:
        return table.num_embeddings - table.padding_idx - 1
    return stated_context(model.config)


def _start_engine(
    config: ModelConfig,
    forward: Forward,
    pad_id: int,
    batch_tokens: int,
    device: torch.device,
    kernels: str,
) -> EncoderEngine:
    if device.type == "cuda":
        # On a GPU, launching a batch costs far more than a token does.
        free_padding = batch_tokens // 4
        return EncoderEngine(forward, pad_id, batch_tokens, workers=1, free_padding=free_padding)
    workers = min(_MOST_CPU_WORKERS, config.num_threads or usable_cores())
    cores = core_share(config, device.type)
    # The C++ kernels skip padding.
    free_padding = CPU_FREE_PADDING if kernels == _TRANSFORMERS else batch_tokens
    return EncoderEngine(forward, pad_id, batch_tokens, workers, cores, free_padding)


def _measure_width(engine: EncoderEngine, token_ids: list[int]) -> int:
    """Runs a sample through the engine, and returns the length of the row that comes out.

    The sample is sent twice, so that a model that cannot run a batch fails while it is loading.
    """
    token_types = [0] * len(token_ids)
    sample = (token_ids, token_types)
    rows = engine.submit(Tenant(), [sample, sample]).result()
    return int(rows.shape[1])
