"""Tokenizes a long text a window at a time, with the same result as tokenizing it whole.

A tokenizer first splits a text into words, and then tokenizes each word by itself. Cutting the text
can therefore change only the words near the cut. So consecutive windows overlap, and are joined at
a word in the middle of the overlap, but only if both windows tokenized the words there alike. Where
no such joint is found, as with a tokenizer that does not split words, the rest is tokenized whole.
"""

from dataclasses import dataclass
from typing import Any

from deployments.contracts.requests import Text
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import Job

_WINDOW_CHARACTERS = 8192
# Windows overlap by at least twice this many words: a run that is ignored, because the later window
# starts there as if the text did, and then a run on which the windows must agree.
_OVERLAP_WORDS = 4


@dataclass(frozen=True)
class _Window:
    """The tokens of one stretch of the text."""

    token_ids: list[int]
    word_starts: dict[int, int]
    """Maps the place of a word in the whole text to the index of the word's first token."""

    def tokens_between(self, start: int, end: int) -> list[int] | None:
        """The tokens between two places in the text, or None unless a word starts at each."""
        if start not in self.word_starts or end not in self.word_starts:
            return None
        return self.token_ids[self.word_starts[start] : self.word_starts[end]]


def tokenize_in_windows(vocabulary: Vocabulary, prompt: Text) -> Job[list[int]]:
    """Returns the text's token ids.

    Every window is given the special tokens that go around a text. Only the start of the first
    window and the end of the last are kept, so the result has those tokens once.
    """
    token_ids: list[int] = []
    start = 0
    first_new_token = 0
    window = None
    while start + _WINDOW_CHARACTERS < len(prompt.text):
        window = window or _read_window(vocabulary.backend, prompt, start)
        yield
        # The last characters are ignored. The window's end may cut an added token, such as
        # <|im_end|>, whose pieces would then pass for words.
        trusted_end = start + _WINDOW_CHARACTERS - vocabulary.longest_token
        words = [place for place in window.word_starts if start < place < trusted_end]
        if len(words) <= 2 * _OVERLAP_WORDS:
            break
        next_start = words[-1 - 2 * _OVERLAP_WORDS]
        joint = words[-1 - _OVERLAP_WORDS]
        if next_start < start + _WINDOW_CHARACTERS // 2:
            break  # With so few words, most of the text would be tokenized several times over.
        following = _read_window(vocabulary.backend, prompt, next_start)
        if following.tokens_between(joint, words[-1]) != window.tokens_between(joint, words[-1]):
            break
        token_ids += window.token_ids[first_new_token : window.word_starts[joint]]
        window = following
        start = next_start
        first_new_token = following.word_starts[joint]

    # Unlike `encode`, the batch methods release the GIL.
    (rest,) = vocabulary.backend.encode_batch_fast(
        [prompt.text[start:]], add_special_tokens=prompt.add_special_tokens
    )
    token_ids += rest.ids[first_new_token:]
    return token_ids


def _read_window(backend: Any, prompt: Text, start: int) -> _Window:
    text = prompt.text[start : start + _WINDOW_CHARACTERS]
    (encoding,) = backend.encode_batch([text], add_special_tokens=prompt.add_special_tokens)
    word_starts: dict[int, int] = {}
    previous_word = None
    for index, (word, span) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        # Whitespace is never a joint, because an added token can absorb any amount of it.
        if word not in (None, previous_word) and text[span[0] : span[1]].strip():
            word_starts.setdefault(start + span[0], index)
        previous_word = word
    return _Window(encoding.ids, word_starts)
