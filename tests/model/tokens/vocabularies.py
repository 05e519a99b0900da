"""Vocabularies of both kinds, byte-level BPE and SentencePiece, for the tests in this folder."""

import functools

import pytest
from transformers import LlamaTokenizer

from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models

EACH_KIND = pytest.mark.parametrize("kind", [models.SMOL, models.GPT2, "sentencepiece"])


def sentencepiece_tokenizer():
    """Returns a tiny tokenizer that spells all but a few letters with byte tokens."""
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    spellings = ["<unk>", "<s>", "</s>", *byte_tokens, "▁", "a", "b", "▁a"]
    ids = {spelling: index for index, spelling in enumerate(spellings)}
    return LlamaTokenizer(vocab=ids, merges=[("▁", "a")])


@functools.cache
def vocabulary_of(kind):
    if kind == "sentencepiece":
        return Vocabulary(sentencepiece_tokenizer())
    return Vocabulary(models.tokenizer(kind))


def encode(vocabulary, text):
    return vocabulary.backend.encode(text, add_special_tokens=False).ids
