"""A model that costs almost nothing a token, so that the request path is what gets measured."""

import contextlib
import json
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from tests.support import models

_WIDTH = 64
# With all of SmolLM2's 49,152 tokens, sampling would be most of the work.
_VOCABULARY = 2048
KV_BYTES_PER_TOKEN = 2 * _WIDTH * torch.float32.itemsize


@contextlib.contextmanager
def feather():
    """Yields the folder of a Llama with one narrow layer and random weights."""
    config = LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=_WIDTH,
        intermediate_size=2 * _WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="feather") as folder:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        models.tokenizer(models.SMOL).save_pretrained(folder)
        _shorten_vocabulary(Path(folder, "tokenizer.json"))
        yield folder


def _shorten_vocabulary(path):
    """Keeps the first tokens, and the merges that make them."""
    saved = json.loads(path.read_text())
    ids = saved["model"]["vocab"]
    kept = sorted(ids, key=ids.get)[:_VOCABULARY]
    saved["model"]["vocab"] = {token: ids[token] for token in kept}
    saved["model"]["merges"] = [
        (left, right)
        for left, right in saved["model"]["merges"]
        if max(ids[left], ids[right], ids[left + right]) < _VOCABULARY
    ]
    path.write_text(json.dumps(saved))
