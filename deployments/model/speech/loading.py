"""Loads a Whisper checkpoint into a speech engine."""

from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSpeechSeq2Seq

from deployments.config import ModelConfig
from deployments.contracts.requests import Tenant
from deployments.contracts.speech import MOST_PROMPT_TOKENS
from deployments.engine.gpu_memory import DoesNotFitError, GpuMemory
from deployments.engine.speech.engine import SpeechEngine
from deployments.engine.speech.network import SAMPLE_RATE, WhisperNetwork, slot_bytes
from deployments.engine.speech.tokens import SpeechTokens
from deployments.engine.speech.window import Window, WindowOutput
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
from deployments.model.embed.linear import onednn_is_faster, use_onednn
from deployments.model.embed.loading import refuse_generation_settings
from deployments.model.resources import core_share, usable_memory
from deployments.model.speech.languages import ENGLISH, NAMES, language_code
from deployments.model.speech.linear import pack_decoder
from deployments.model.tokens.vocabulary import Vocabulary

# Older checkpoints do not say whether they are multilingual. Those that are have this many tokens.
_MULTILINGUAL_VOCAB_SIZE = 51865
_CACHE_SHARE_OF_MEMORY = 0.25
# This covers the encoder's activations for one window of the largest Whisper, and a step's logits.
_GPU_WORKING_BYTES = 512 << 20


@dataclass(frozen=True)
class LoadedSpeechModel:
    """A Whisper model that is ready to serve."""

    engine: SpeechEngine
    tokens: SpeechTokens
    vocabulary: Vocabulary
    vocab_size: int
    context: int
    """The most tokens in a window, with its prompt."""
    default_language: str | None
    """The language that the checkpoint was made for, if it names one."""
    weight_bytes: int

    @property
    def most_prompt_tokens(self) -> int:
        """The prompt and the token before it may take half of the context."""
        return min(MOST_PROMPT_TOKENS, self.context // 2 - 1)


def load_speech_model(
    config: ModelConfig, folder: Path, device_name: str = "cpu", cache_sharers: int = 1
) -> LoadedSpeechModel:
    """`cache_sharers` is how many replicas might share this node's memory."""
    refuse_generation_settings(config)
    device = torch.device(device_name)
    tokenizer = read_tokenizer(folder)
    tokens = read_speech_tokens(folder, tokenizer)
    if device.type == "cuda":
        model, room = _load_on_gpu(config, folder, GpuMemory(device, config.share_of_gpu))
    else:
        model = load_weights(AutoModelForSpeechSeq2Seq, folder, torch.float32, attention=None)
        room = int(usable_memory() * _CACHE_SHARE_OF_MEMORY / cache_sharers)
    size = weight_bytes(model)
    if device.type == "cpu":
        pack_decoder(model)
        if onednn_is_faster():
            use_onednn(model)

    slots = (_wanted_cache_bytes(config) or room) // slot_bytes(model.config, model.dtype)
    network = WhisperNetwork(model, slots=max(1, min(slots, config.max_batch_size)))
    engine = SpeechEngine(network, tokens, core_share(config, device.type))
    if error := try_a_window(engine):
        raise error
    return LoadedSpeechModel(
        engine=engine,
        tokens=tokens,
        vocabulary=Vocabulary(tokenizer),
        vocab_size=model.config.vocab_size,
        context=network.max_tokens,
        default_language=_default_language(folder, tokens),
        weight_bytes=size,
    )


def read_speech_tokens(folder: Path, tokenizer: Any) -> SpeechTokens:
    """Takes the ids from the tokenizer, as fine-tuned checkpoints often lack them elsewhere."""
    settings = _generation_settings(folder)
    vocab = tokenizer.get_vocab()

    def id_of(*spellings: str) -> int:
        for spelling in spellings:
            if spelling in vocab:
                return int(vocab[spelling])
        raise LoadError(f"the tokenizer is not Whisper's: it has no {spellings[0]}")

    vocab_size = read_model_config(folder).vocab_size
    languages = {}
    if settings.get("is_multilingual", vocab_size >= _MULTILINGUAL_VOCAB_SIZE):
        languages = {code: vocab[f"<|{code}|>"] for code in NAMES if f"<|{code}|>" in vocab}
    tokens = SpeechTokens(
        end=id_of("<|endoftext|>"),
        start=id_of("<|startoftranscript|>"),
        previous_text=id_of("<|startofprev|>"),
        transcribe=id_of("<|transcribe|>"),
        translate=id_of("<|translate|>"),
        no_speech=id_of("<|nospeech|>", "<|nocaptions|>"),
        first_timestamp=id_of("<|notimestamps|>") + 1,
        languages=languages,
        suppressed=[each for each in settings.get("suppress_tokens") or () if each < vocab_size],
        latest_first_timestamp=settings.get("max_initial_timestamp_index"),
    )
    if tokens.first_timestamp >= vocab_size:
        raise LoadError("the model's vocabulary has no timestamps")
    return tokens


def _generation_settings(folder: Path) -> dict[str, Any]:
    """Older checkpoints keep these in config.json."""
    return {**read_json(folder / "config.json"), **read_json(folder / "generation_config.json")}


def _default_language(folder: Path, tokens: SpeechTokens) -> str | None:
    if not tokens.languages:
        return ENGLISH
    stated = str(_generation_settings(folder).get("language"))
    code = language_code(stated.strip("<|>"))
    return code if code in tokens.languages else None


def _wanted_cache_bytes(config: ModelConfig) -> int:
    return int((config.kv_cache_gb or 0) * 2**30)


def _load_on_gpu(config: ModelConfig, folder: Path, gpu: GpuMemory) -> tuple[Any, int]:
    """Returns the model, and the bytes that are left for its cache."""
    dtype = gpu_dtype(read_model_config(folder))
    try:
        model = stream_weights(AutoModelForSpeechSeq2Seq, folder, dtype, gpu, attention=None)
        least_cache = max(_wanted_cache_bytes(config), slot_bytes(model.config, dtype))
        gpu.require_more(least_cache + _GPU_WORKING_BYTES, "the KV cache and a step")
    except DoesNotFitError as error:
        raise LoadError(str(error)) from error
    return model, gpu.budget() - weight_bytes(model) - _GPU_WORKING_BYTES


def try_a_window(engine: SpeechEngine) -> Exception | None:
    """Runs a second of silence until its first output. Returns the model's error, if it fails."""
    outputs: SimpleQueue[WindowOutput | Exception] = SimpleQueue()
    window = Window(Tenant(), np.zeros(SAMPLE_RATE, np.float32), outputs.put)
    engine.submit(window)
    output = outputs.get()
    window.is_over = True
    return output if isinstance(output, Exception) else None
