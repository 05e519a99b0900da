"""Reads a folder's tokenizer: a tokenizer.json, or the files that came before that format.

Those are SentencePiece's tokenizer.model, GPT-2's vocab.json with merges.txt, and BERT's vocab.txt.
"""

from pathlib import Path
from typing import Any

from transformers import (
    AutoTokenizer,
    GemmaTokenizer,
    GPT2Tokenizer,
    LlamaTokenizer,
    Qwen2Tokenizer,
    TokenizersBackend,
)

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import has_vocabulary, read_json

_SENTENCEPIECE_FILE = "tokenizer.model"
_PREFERRED_FILES = ("tokenizer.json", "tekken.json", "vocab.json")
# These take only the pieces from a SentencePiece file, and cut text as their own family does.
_CLASSES_WITH_FIXED_RULES = (LlamaTokenizer, GemmaTokenizer, GPT2Tokenizer, Qwen2Tokenizer)
# Shows whether a tokenizer adds a first space, joins spaces, or normalizes characters.
_PROBE = "The  \ufb01rst line,\n\tand 12345 others. "
_PROBED_PIECES = 2000


def read_tokenizer(folder: Path) -> Any:
    """Returns the checkpoint's tokenizer, without running any code from its files."""
    no_tokenizer = LoadError(f"{folder} has no tokenizer, such as a tokenizer.json")
    if not has_vocabulary(folder):
        raise no_tokenizer
    has_preferred_file = any((folder / name).is_file() for name in _PREFERRED_FILES)
    if (folder / _SENTENCEPIECE_FILE).is_file() and not has_preferred_file:
        tokenizer = _from_sentencepiece(folder)
    else:
        tokenizer = _as_transformers_reads(folder)
    # Without the files of its class, transformers makes up a tokenizer that knows no word.
    if not (folder / "tokenizer.json").is_file() and _knows_no_word(tokenizer):
        raise no_tokenizer
    return tokenizer


def _as_transformers_reads(folder: Path) -> Any:
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _knows_no_word(tokenizer: Any) -> bool:
    return bool(tokenizer.get_vocab().keys() <= tokenizer.get_added_vocab().keys())


def _from_sentencepiece(folder: Path) -> Any:
    """Many checkpoints name Llama's class for a file with other rules, such as a unigram model."""
    # Few models need this package, and a bare GPU host may lack it.
    from sentencepiece import SentencePieceProcessor

    path = folder / _SENTENCEPIECE_FILE
    try:
        original = SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError):
        return _from_another_format(path)
    tokenizer = _as_transformers_reads(folder)
    if not isinstance(tokenizer, _CLASSES_WITH_FIXED_RULES) or _agrees(tokenizer, original):
        return tokenizer
    settings = read_json(folder / "tokenizer_config.json")
    if settings.get("add_prefix_space") is False and _agrees(tokenizer, original, prefix=" "):
        return tokenizer
    # This class follows the rules in the file.
    return TokenizersBackend.from_pretrained(folder, legacy=settings.get("legacy", False))


def _agrees(tokenizer: Any, original: Any, prefix: str = "") -> bool:
    """Tells whether both give the same ids for a text, which `tokenizer` gets after `prefix`."""
    pieces = range(min(_PROBED_PIECES, original.get_piece_size()))
    words = [
        each for each in pieces if not original.is_unknown(each) and not original.is_byte(each)
    ]
    text = _PROBE + original.decode(words)
    encoding = tokenizer.backend_tokenizer.encode(prefix + text, add_special_tokens=False)
    return bool(encoding.ids == original.encode(text))


def _from_another_format(path: Path) -> Any:
    """The file may be tiktoken's, which transformers reads if that package is installed."""
    try:
        return _as_transformers_reads(path.parent)
    except Exception as error:
        raise LoadError(
            f"{path} is not a SentencePiece model, and there is no tokenizer.json: {error}"
        ) from error
