"""Makes a client's regex safe to use as one part of a larger regex."""

import re

from deployments.model.output.grammar.checker import GrammarError

# In a class, a `]` that comes first is an ordinary character.
_PIECE = re.compile(r"\\.|\[\^?\]?|\(\?[A-Za-z-]+[:)]|.", re.DOTALL)
_ANCHORS_AT_START = ("^", r"\A")
_ANCHORS_AT_END = ("$", r"\z", r"\Z")
_HARMLESS_FLAGS = set("imsuU")


def enclosed(regex: str, flags: str = "") -> str:
    """Puts the regex in a group. Refuses one that could end that group, such as `a)|(b`.

    The regex always has to match a whole text, so the anchors at its ends are removed.
    """
    _require_harmless(flags)
    pieces = ["|", *_PIECE.findall(regex), "|"]
    kept = []
    open_groups = 0
    open_classes = 0
    for before, piece, after in zip(pieces, pieces[1:], pieces[2:], strict=False):
        if piece.startswith("["):
            open_classes += 1
        elif open_classes:
            open_classes -= piece == "]"
        elif piece.startswith("("):
            _require_harmless(piece.strip("(?:)").partition("-")[0])
            open_groups += not piece.endswith(")")
        elif piece == ")":
            open_groups -= 1
        elif not open_groups and _is_outer_anchor(before, piece, after):
            continue
        if open_groups < 0 or piece == "\\":
            raise GrammarError("a regex in its grammar is malformed")
        kept.append(piece)
    if open_groups or open_classes:
        raise GrammarError("a regex in its grammar is malformed")
    return f"(?{flags}:{''.join(kept)})"


def _is_outer_anchor(before: str, piece: str, after: str) -> bool:
    if piece in _ANCHORS_AT_START:
        return before == "|"
    return piece in _ANCHORS_AT_END and after == "|"


def _require_harmless(flags: str) -> None:
    """The flag `x` allows comments, in which a bracket would not count."""
    if not _HARMLESS_FLAGS.issuperset(flags):
        raise GrammarError(f"a regex in its grammar has the flags {flags}")
