"""Tells from two names on the Hub whether they are different models, or forms of one model."""

import re
from pathlib import Path

_REPOSITORY = re.compile(r"(?P<owner>\w[\w.-]*)/(?P<name>[\w.-]+)(:[\w.-]+)?")
_CACHED_REPOSITORY = re.compile(r"/models--(?P<owner>[\w.-]+?)--(?P<name>[\w.-]+)/snapshots/")
# A relative path such as models/base has the form of a repository's name.
_USUAL_FOLDERS = re.compile(r"(model|checkpoint|output|weight|result|run)s?|data|cache", re.I)
_WORD = re.compile(r"[a-z0-9]+(?:\.\d[a-z0-9]*)*")
# These say how a model is stored, or who uploaded it.
_PACKAGING = re.compile(
    r"hf|meta|unsloth|gguf|awq|gptq|bnb|quantized|dynamic|block|bit|\d+bits?"
    r"|(int|bf|nf|f|fp|mxfp|nvfp)\d+|w\d+a\d+|g\d+|\d+g"
)
# These tell apart the models of one family.
_TUNING = re.compile(r"instruct|it|chat|base|pt|thinking|coder|math|distill")
_VERSION = re.compile(r"v?[\d.]+")
_SIZE = re.compile(r"[\d.x]+[bm]")


def name_different_models(trained_on: str, served: str, is_quantized: bool) -> bool:
    """False if either is a path, as a folder's name says nothing certain about what it holds."""
    first = _repository_in(trained_on)
    second = _repository_in(served)
    if first is None or second is None:
        return False
    # Copies often have the first owner's name in front of the model's.
    owners = _words(first["owner"]) | _words(second["owner"])
    trained_words = _words(first["name"]) - owners
    served_words = _words(second["name"]) - owners
    if not is_quantized:
        return trained_words != served_words
    return _contradict(trained_words, served_words)


def _contradict(trained: set[str], served: set[str]) -> bool:
    """Those who quantize a model add words of their own to its name, or give it a new one."""
    trained_sizes = _matching(_SIZE, trained)
    served_sizes = _matching(_SIZE, served)
    if trained_sizes and served_sizes and trained_sizes.isdisjoint(served_sizes):
        return True
    family = trained - _matching(_TUNING, trained) - _matching(_VERSION, trained)
    if not family or not family <= served:
        return False
    return not trained <= served or _matching(_TUNING, trained) != _matching(_TUNING, served)


def _matching(pattern: re.Pattern[str], words: set[str]) -> set[str]:
    return set(filter(pattern.fullmatch, words))


def _repository_in(source: str) -> re.Match[str] | None:
    if cached := _CACHED_REPOSITORY.search(source):
        return cached
    repository = _REPOSITORY.fullmatch(source)
    if repository is None or _USUAL_FOLDERS.fullmatch(repository["owner"]) or Path(source).exists():
        return None
    return repository


def _words(name: str) -> set[str]:
    return {word for word in _WORD.findall(name.lower()) if not _PACKAGING.fullmatch(word)}
