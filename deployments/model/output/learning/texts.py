"""Compares rendered texts piece by piece, where a piece is a marker, a word or a sign."""

import re
from collections.abc import Iterable
from itertools import takewhile

from deployments.model.output.patterns import MARKER

_WORD_BETWEEN_SIGNS = re.compile(r"[^\w\s]+\w+[^\w\s]+")


class UnlearnableError(Exception):
    """The template's calls have no description. The message says what stands in the way."""


class Splitter:
    """Knows one model's markers, so that `<think>` and `<tool_call>` have no start in common."""

    def __init__(self, added_tokens: Iterable[str]) -> None:
        odd_markers = list(filter(_is_odd_marker, added_tokens))
        odd_markers.sort(key=len, reverse=True)
        marker = "|".join([*map(re.escape, odd_markers), MARKER])
        self._marker = re.compile(marker)
        self._piece = re.compile(marker + r"""|\s|[^\s<>{}\[\](),'"]+|.""")

    def pieces(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def markers(self, text: str) -> list[str]:
        return self._marker.findall(text)

    def first_marker(self, text: str) -> str:
        """The marker that the text starts with after any whitespace, or "" if there is none."""
        match = self._marker.match(text.lstrip())
        return match[0] if match else ""

    def common_start(self, *texts: str) -> str:
        columns = zip(*map(self.pieces, texts), strict=False)
        shared = takewhile(lambda column: len(set(column)) == 1, columns)
        return "".join(column[0] for column in shared)


def _is_odd_marker(token: str) -> bool:
    """Some models' markers look like no tag, such as `[e~[` and `◁think▷`."""
    if re.match(MARKER, token) or len(token) <= 2:
        return False
    return token.startswith(("<", "[", "]")) or bool(_WORD_BETWEEN_SIGNS.fullmatch(token))


def cut(text: str, *words: str) -> list[str]:
    """The texts before, between and after the words. The list is empty unless all come in order."""
    parts = []
    for word in words:
        before, found, text = text.partition(word)
        if not found:
            return []
        parts.append(before)
    return [*parts, text]


def without_start(text: str, *starts: str) -> str:
    """Removes each of these in turn from the text's start, if it is there, and any whitespace."""
    for start in starts:
        text = text.lstrip().removeprefix(start.strip())
    return text.lstrip()
