"""Encodes a prompt for filling in the middle: the code before the cursor, and the code after it."""

import re
from typing import NamedTuple

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Text
from deployments.model.prompt.oversize import end_of, require_tokenizable, start_of
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import Job


class Spelling(NamedTuple):
    """One family's tokens for filling in the middle."""

    prefix: str
    suffix: str
    middle: str | None
    """None for Codestral, whose suffix comes first, so that the middle continues the prefix."""

    @property
    def markers(self) -> list[str]:
        return [marker for marker in self if marker]


_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_SPELLINGS = (
    # Qwen and CodeGemma
    Spelling("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    # StarCoder, and SantaCoder before it
    Spelling("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    Spelling("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    # DeepSeek
    Spelling(*(f"<{_BAR}fim▁{word}{_BAR}>" for word in ("begin", "hole", "end"))),
    # Codestral
    Spelling("[PREFIX]", "[SUFFIX]", None),
)
# A model often ends the middle by starting the next file, or with an end token of its base model.
_OTHER_ENDS = (
    *("<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>", "<|endoftext|>"),
    *("<fim_pad>", "<fim-pad>", "<file_sep>", "<repo_name>", "[MIDDLE]"),
)
# When both are too long, the code before the cursor matters more.
_SUFFIX_SHARE = 0.25


class Infilling:
    """Finds a model's spelling among its tokens. If it has none, a suffix is refused."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        id_of = vocabulary.backend.token_to_id
        candidates = (each for each in _SPELLINGS if None not in map(id_of, each.markers))
        self._spelling = next(candidates, None)
        markers = self._spelling.markers if self._spelling else []
        self._ids = {end: id_of(end) for end in (*markers, *_OTHER_ENDS) if id_of(end) is not None}
        self.end_ids = frozenset(self._ids.values())
        """The tokens that end a middle, besides the model's usual end tokens."""
        self._control_tokens = {*self._ids, *vocabulary.special.values()}

    def encode(self, prompt: Text, limit: int) -> Job[list[int]]:
        """Raises OversizeError if either text is far past `limit` tokens."""
        spelling = self._require_spelling()
        for text in (prompt.text, prompt.suffix):
            yield from require_tokenizable(self._vocabulary, text, limit)
        prefix, suffix = yield from self._encode_both(spelling, prompt.text, prompt.suffix)
        return self._arranged(spelling, prefix, suffix, prompt.add_special_tokens)

    def encode_near_cursor(self, prompt: Text, limit: int) -> Job[list[int]]:
        """Keeps as much of the prefix's end and of the suffix's start as fits in `limit` tokens."""
        spelling = self._require_spelling()
        before = yield from end_of(self._vocabulary, prompt.text, limit)
        after = yield from start_of(self._vocabulary, prompt.suffix, limit)
        prefix, suffix = yield from self._encode_both(spelling, before, after)
        room = max(0, limit - len(self._arranged(spelling, [], [], prompt.add_special_tokens)))
        suffix = suffix[: max(int(_SUFFIX_SHARE * room), room - len(prefix))]
        dropped = max(0, len(prefix) + len(suffix) - room)
        return self._arranged(spelling, prefix[dropped:], suffix, prompt.add_special_tokens)

    def _require_spelling(self) -> Spelling:
        if self._spelling is None:
            message = "suffix is not supported: this model has no tokens for filling in the middle."
            raise invalid(message, "suffix", "unsupported_parameter")
        return self._spelling

    def _encode_both(
        self, spelling: Spelling, prefix: str, suffix: str
    ) -> Job[tuple[list[int], list[int]]]:
        if prefix and spelling.middle is None and not self._vocabulary.byte_level:
            # Mistral's own encoder keeps SentencePiece's added space before the prefix alone.
            prefix = " " + prefix
        prefix_ids = yield from self._encode_as_text(prefix)
        suffix_ids = yield from self._encode_as_text(suffix)
        return prefix_ids, suffix_ids

    def _encode_as_text(self, code: str) -> Job[list[int]]:
        """Code that spells a control token is cut within it, so that it stays code."""
        spelled = [re.escape(token) for token in self._control_tokens if token in code]
        matches = re.finditer("|".join(spelled), code) if spelled else iter(())
        cuts = [match.start() + 1 for match in matches]
        token_ids: list[int] = []
        for start, end in zip([0, *cuts], [*cuts, len(code)], strict=True):
            piece = code[start:end]
            # No tokens spell a text exactly if the tokenizer normalizes it.
            token_ids += self._vocabulary.encode(piece) or self._vocabulary.encoding_of(piece).ids
            yield
        return token_ids

    def _arranged(
        self, spelling: Spelling, prefix: list[int], suffix: list[int], with_start: bool
    ) -> list[int]:
        before = [self._ids[spelling.prefix], *prefix]
        after = [self._ids[spelling.suffix], *suffix]
        start = self._start_ids(spelling.prefix) if with_start else []
        if spelling.middle is None:
            return [*start, *after, *before]
        return [*start, *before, *after, self._ids[spelling.middle]]

    def _start_ids(self, sample: str) -> list[int]:
        """The tokens that the tokenizer puts before a text, such as BOS."""
        encoding = self._vocabulary.encoding_of(sample, add_special_tokens=True)
        start_ids: list[int] = encoding.ids[: encoding.sequence_ids.index(0)]
        return start_ids
