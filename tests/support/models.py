"""Real, tiny random and scripted models, and plain transformers as the oracle."""

import functools
import json
import re
from itertools import pairwise
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GPT2Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TINY_SIZES = {
    "vocab_size": 211,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


@functools.cache
def folder(name):
    # snapshot_download would need the listing of a commit, which some mirrors do not give.
    for file in list_repo_files(name):
        if "/" not in file and file.endswith((".json", ".txt", "model.safetensors")):
            path = try_to_load_from_cache(name, file) or hf_hub_download(name, file)
    return str(Path(path).parent)


@functools.cache
def tokenizer(name):
    return AutoTokenizer.from_pretrained(folder(name))


@functools.cache
def small_tokenizer():
    """SmolLM2's first 1,024 tokens that are plain ASCII, and its chat template.

    Loading and indexing all 49,152 takes seconds, which is longer than a tiny model's test.
    """
    whole = json.loads(Path(folder(SMOL), "tokenizer.json").read_text())
    # Byte-level BPE spells a space as Ġ, and a line break as Ċ.
    tokens = [token for token in whole["model"]["vocab"] if re.fullmatch("[!-~ĠĊ]+", token)]
    vocab = {token: index for index, token in enumerate(tokens[:1024])}
    merges = [tuple(merge.split(" ")) for merge in whole["model"]["merges"]]
    settings = json.loads(Path(folder(SMOL), "tokenizer_config.json").read_text())
    kept = ("bos_token", "eos_token", "pad_token", "unk_token", "chat_template")
    return GPT2Tokenizer(
        vocab=vocab,
        merges=[pair for pair in merges if {*pair, "".join(pair)} <= vocab.keys()],
        **{name: settings[name] for name in kept},
    )


def pretrained(name, dtype="auto", **overrides):
    return AutoModelForCausalLM.from_pretrained(
        folder(name), dtype=dtype, attn_implementation="eager", **overrides
    ).eval()


@functools.cache
def oracle(name):
    return pretrained(name, torch.float32)


def tiny(model_type, dtype=torch.float32, without=(), **overrides):
    """Seeded random weights. Norms and biases are random too, so that ignoring one shows."""
    sizes = {name: size for name, size in TINY_SIZES.items() if name not in without}
    config = AutoConfig.for_model(model_type, **(sizes | overrides))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=dtype)
    return randomised(model)


def randomised(model):
    """Gives seeded random values to all that a checkpoint would store, buffers included."""
    generator = torch.Generator().manual_seed(0)
    tensors = dict(model.named_parameters())
    tensors |= {name: each for name, each in model.named_buffers() if name in model.state_dict()}
    for name, tensor in tensors.items():
        noise = torch.randn(tensor.shape, generator=generator) * 0.2
        is_factor = tensor.ndim == 1 and name.endswith(("weight", "scale", "scalar"))
        if tensor.is_floating_point():
            tensor.data.copy_(noise + 1 if is_factor else noise)
    return model.eval().requires_grad_(False)


@torch.no_grad()
def plain_logprobs(model, token_ids):
    """Row i is the distribution of token i + 1."""
    return model(torch.tensor([token_ids]), use_cache=False).logits[0].float().log_softmax(dim=-1)


# When a prompt ends in a script's first token, the scripted model writes the rest and then stops.
SCRIPTS = {"colours": " start red green blue", "characters": " spell🦩 龘ñ"}
SCRIPTED_END_OF_TURN = 7  # only the generation config knows it


def save_scripted(path, words=None, scripts=None, context=128):
    """A real Llama checkpoint whose layers add nothing, so that each token decides the next."""
    words = words or tokenizer(SMOL)
    model = tiny(
        "llama", vocab_size=len(words), num_hidden_layers=1, max_position_embeddings=context
    )
    for parameter in model.parameters():
        parameter.data.fill_(float(parameter.ndim == 1))
    chains = [
        [*(words.encode(script) if isinstance(script, str) else script), SCRIPTED_END_OF_TURN]
        for script in scripts or SCRIPTS.values()
    ]
    steps = [step for chain in chains for step in pairwise(chain)]
    assert len(dict(steps)) == len(steps), "a token can have only one successor"
    for slot, (token, successor) in enumerate(steps):
        model.model.embed_tokens.weight.data[token, slot] = 1
        model.lm_head.weight.data[successor, slot] = 10
    model.generation_config.eos_token_id = [2, SCRIPTED_END_OF_TURN]
    model.save_pretrained(path)
    words.save_pretrained(path)
    return path
