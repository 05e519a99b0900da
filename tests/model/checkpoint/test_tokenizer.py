"""Checkpoints that have no tokenizer.json, but the files that came before it."""

import functools
import io
import json

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from transformers import AutoConfig, AutoModel

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.tokenizer import read_tokenizer
from deployments.model.dry_run import Verdict
from deployments.model.tokens.vocabulary import Detokenizer, Vocabulary
from tests.families.hosts import behind_an_ingress
from tests.model.checkpoint.test_dry_run import check, load, publish, refusal
from tests.support import models
from tests.support.gguf_files import TEXTS
from tests.support.wire import COMPLETIONS, frames

PIECES = 400
AS_LLAMA = {
    "model_type": "bpe",
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}
RULES = {
    "Llama's": {},
    "no first space": {"add_dummy_prefix": False},
    "unigram": {"model_type": "unigram"},
    "normalized": {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True},
}
LLAMA_SETTINGS = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
# transformers' own Llama class takes a text's leading space for the one that it would add.
SAMPLES = [text for text in TEXTS if not text.startswith(" ")] + ["The keys are in the tables."]


@functools.cache
def trained(rules):
    """The bytes of a tokenizer.model, trained on Python's own docstrings."""
    lines = (json.__doc__ + io.__doc__ + json.JSONDecoder.__init__.__doc__).splitlines()
    file = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=file,
        vocab_size=PIECES,
        byte_fallback=True,
        num_threads=1,
        minloglevel=2,
        **AS_LLAMA | RULES[rules],
    )
    return file.getvalue()


def save_sentencepiece(folder, rules="Llama's", settings=None):
    (folder / "tokenizer.model").write_bytes(trained(rules))
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return SentencePieceProcessor(model_proto=trained(rules))


def streamed_text(vocabulary, token_ids):
    decoder = Detokenizer(vocabulary, after=[])
    return "".join(map(decoder.add, token_ids)) + decoder.finish()


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("family", "settings"),
    [("llama", None), ("llama", LLAMA_SETTINGS), ("gemma", None), ("qwen2", None)],
)
def test_ids_and_streamed_text_are_those_of_sentencepiece(tmp_path, rules, family, settings):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    original = save_sentencepiece(tmp_path, rules, settings)
    vocabulary = Vocabulary(read_tokenizer(tmp_path))
    for text in SAMPLES:
        token_ids = original.encode(text)
        assert vocabulary.encoding_of(text).ids == token_ids
        assert streamed_text(vocabulary, token_ids) == original.decode(token_ids)


@pytest.mark.parametrize("rules", ["Llama's", "unigram"])
def test_the_settings_add_the_first_token_further_tokens_and_a_template(tmp_path, rules):
    AutoConfig.for_model("llama").save_pretrained(tmp_path)
    added = {"added_tokens_decoder": {PIECES: {"content": "<|end|>", "special": True}}}
    original = save_sentencepiece(tmp_path, rules, LLAMA_SETTINGS | added | {"chat_template": "x"})
    tokenizer = read_tokenizer(tmp_path)
    assert tokenizer.encode("the<|end|>") == [original.bos_id(), *original.encode("the"), PIECES]
    assert (tokenizer.eos_token_id, tokenizer.chat_template) == (original.eos_id(), "x")


def test_the_settings_may_turn_the_first_space_off(tmp_path):
    AutoConfig.for_model("llama").save_pretrained(tmp_path)
    save_sentencepiece(tmp_path, settings=LLAMA_SETTINGS | {"add_prefix_space": False})
    assert "".join(read_tokenizer(tmp_path).tokenize("the")) == "the"


@pytest.mark.anyio
async def test_a_stream_is_the_text_of_the_models_tokens(tmp_path):
    model = models.tiny("llama", vocab_size=PIECES)
    model.save_pretrained(tmp_path)
    original = save_sentencepiece(tmp_path, settings=LLAMA_SETTINGS)
    body = {"model": "m", "prompt": "The", "stream": True, "max_tokens": 12}
    body |= {"logit_bias": {str(original.piece_to_id("\u2581the")): 100}}
    async with behind_an_ingress(tmp_path) as (http, _):
        reply = await http.post(COMPLETIONS, json=body)
    assert "".join(chunk["choices"][0]["text"] for chunk in frames(reply.text)) == " the" * 12


def with_tokenizer_model(folder):
    models.tiny("llama", vocab_size=PIECES).save_pretrained(folder)
    return save_sentencepiece(folder).encode


def with_vocab_and_merges(folder):
    backend = models.small_tokenizer().backend_tokenizer
    models.tiny("gpt2", vocab_size=backend.get_vocab_size()).save_pretrained(folder)
    backend.model.save(str(folder))
    return lambda text: backend.encode(text).ids


def with_vocab_txt(folder):
    AutoModel.from_config(AutoConfig.for_model("bert", **models.TINY_SIZES)).save_pretrained(folder)
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] the key ##s"
    (folder / "vocab.txt").write_text(words.replace(" ", "\n"))
    return lambda text: [5, 6, 7]


@pytest.mark.parametrize("save", [with_tokenizer_model, with_vocab_and_merges, with_vocab_txt])
def test_a_hub_repository_passes_the_check_and_loads(request, tmp_path_factory, save):
    folder = tmp_path_factory.mktemp("model")
    encode = save(folder)
    # The mock Hub comes second, since it would hide the real tokenizer that `save` may read.
    name = publish(request.getfixturevalue("hub"), folder)
    assert [finding.verdict for finding in check(name)] == [Verdict.NO_FAULT]
    assert load(name).vocabulary.encoding_of("The keys").ids == encode("The keys")


@pytest.mark.parametrize("contents", [b"", b"version https://git-lfs.github.com/spec/v1"])
def test_a_damaged_tokenizer_model_is_named(tmp_path, contents):
    with_tokenizer_model(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(contents)
    assert "tokenizer.model is not a SentencePiece model" in refusal(tmp_path)


def test_files_that_the_family_does_not_read_are_no_tokenizer(tmp_path):
    AutoConfig.for_model("gpt2").save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("the")
    with pytest.raises(LoadError, match="has no tokenizer"):
        read_tokenizer(tmp_path)
