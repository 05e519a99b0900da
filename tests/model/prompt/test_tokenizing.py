"""A long text is tokenized in windows, with the same ids as the library gives for the whole."""

import random
from types import SimpleNamespace

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE, Unigram
from tokenizers.trainers import BpeTrainer, UnigramTrainer

from deployments.contracts.requests import Text
from deployments.model.prompt import windows
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models

WORDS = ["the", "quick", "Fox", "don't", "naïve", "e\u0301", "ﬁn", "龘龘", "🦩", "7", "1234567890"]
MARKS = ["<|im_end|>", "<mask>", "[SEP]", "...", "'s", "\x00", "½", "x" * 40]
SPACES = [" "] * 12 + ["", "", "  ", "\n", "\r\n\r\n", " \n ", "\t", " " * 60]
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_text(seed, words):
    rng = random.Random(seed)
    return "".join(rng.choice(WORDS * 3 + MARKS) + rng.choice(SPACES) for _ in range(words))


def trained(model, trainer, normalizer, pre_tokenizer):
    backend = Tokenizer(model)
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizer
    backend.train_from_iterator([random_text(seed, 30) for seed in range(30)], trainer)
    backend.add_special_tokens(["<s>", "</s>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    specials = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=specials)
    return backend


def backend_of(kind):
    bpe = BpeTrainer(vocab_size=200, show_progress=False)
    if kind == "digit groups":
        split = pre_tokenizers.Split(Regex(LLAMA_3_WORDS), "isolated")
        steps = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
        return trained(BPE(), bpe, normalizers.NFC(), steps)
    if kind == "sentencepiece":
        unigram = UnigramTrainer(vocab_size=100, show_progress=False, unk_token="<unk>")
        return trained(Unigram(), unigram, normalizers.NFKC(), pre_tokenizers.Metaspace())
    if kind == "no words":
        spaces = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        return trained(BPE(), bpe, spaces, None)
    backend = Tokenizer.from_file(f"{models.folder(kind)}/tokenizer.json")
    backend.no_truncation()
    backend.no_padding()
    return backend


def run(job):
    """Returns a job's result and the number of its pieces."""
    pieces = 1
    try:
        while True:
            next(job)
            pieces += 1
    except StopIteration as end:
        return end.value, pieces


@pytest.mark.parametrize(
    "kind", [models.SMOL, models.EMBEDDER, "digit groups", "sentencepiece", "no words"]
)
def test_windows_give_the_ids_of_the_whole_text(kind, monkeypatch):
    backend = backend_of(kind)
    vocabulary = Vocabulary(SimpleNamespace(backend_tokenizer=backend))
    awkward = ["", "a" * 3000, "1" * 3000, "a b " * 200 + " " * 2000 + "<mask> c" * 100]
    most_pieces = 0
    for seed, text in enumerate(awkward + [random_text(seed, 800) for seed in range(16)]):
        monkeypatch.setattr(windows, "_WINDOW_CHARACTERS", 700 + 13 * seed)
        prompt = Text(text, add_special_tokens=seed % 3 > 0)
        token_ids, pieces = run(windows.tokenize_in_windows(vocabulary, prompt))
        assert token_ids == backend.encode(text, add_special_tokens=prompt.add_special_tokens).ids
        most_pieces = max(most_pieces, pieces)
    assert most_pieces > 8 or kind == "no words"
