"""Writes the grammar of strings that are not JSON: unescaped text, and Python's strings."""

import json
from collections.abc import Sequence

from deployments.model.output.formats import Delimiters
from deployments.model.output.grammar.lexemes import (
    Rules,
    any_of,
    escaped,
    literal,
    not_holding,
    not_starting_with,
)
from deployments.model.output.rewriting.regex_syntax import write
from deployments.model.output.string_rules import StringRules, may_hold

_HEX = "[0-9a-fA-F]"
# Half of a surrogate pair is no character, so the two halves count as one escape.
_ESCAPE = "|".join(
    [
        r"""[\\'"\/bfnrt]""",
        f"x{_HEX}{{2}}",
        f"u(?:[0-9a-ce-fA-CE-F]{_HEX}|[dD][0-7]){_HEX}{{2}}",
        rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}",
        f"U00(?:0[1-9a-fA-F]|10){_HEX}{{4}}",
    ]
)


def raw_text(
    string: StringRules, around: Delimiters, rules: Rules, never_starts_with: Sequence[str] = ()
) -> str:
    """Matches an unescaped string with its delimiters, such as `<|"|>Oslo<|"|>`."""
    if string.listed is not None:
        rest = rules.one_of(text + around.close for text in string.listed)
    else:
        starts = [not_starting_with(any_of(never_starts_with))] if never_starts_with else []
        write_rest = _text_of_patterns if string.patterns else _text_of_any_kind
        rest = write_rest(string, around.close, starts, rules)
    # The lexer never goes back, so every spelling of a value needs the same first lexeme.
    return f"{literal(around.open)} {rest}" if around.open else rest


def quoted_text(string: StringRules, rules: Rules, *, careless: bool) -> str:
    """Matches a string in single or double quotes, with the escapes of Python or of JSON.

    A `careless` string may also have quotes and backslashes that are not escaped: `'it's'`.
    """
    if string.listed is not None:
        return rules.one_of(each for text in string.listed for each in quoted_spellings(text))
    if careless and string.allow_any_text:
        return "/" + "|".join(map(_careless_pattern, "'\"")) + "/"
    return f"/{quoted_pattern(_length_bounds(string))}/"


def quoted_pattern(bounds: str = "*") -> str:
    strings = [rf"{quote}(?:[^{quote}\\]|\\(?:{_ESCAPE})){bounds}{quote}" for quote in "'\""]
    return f"(?:{'|'.join(strings)})"


def quoted_spellings(text: str) -> list[str]:
    return [repr(text), json.dumps(text, ensure_ascii=False)]


def _careless_pattern(quote: str) -> str:
    """A quote is part of the text if another quote follows it, or a word does."""
    after_backslash = rf"""{_ESCAPE}|[^\\'"\/bfnrtxuU]"""
    return rf"{quote}(?:[^{quote}\\]|\\(?:{after_backslash})|{quote}+ ?[A-Za-z0-9])*{quote}+"


def _text_of_any_kind(string: StringRules, close: str, conditions: list[str], rules: Rules) -> str:
    """Matches up to the first closing delimiter, whose whitespace may be left out."""
    space, marker, _ = close.partition(close.strip())
    end = f"(?:{escaped(space)})?{escaped(marker)}"
    if string.shortest:
        conditions = [*conditions, not_starting_with(f"(?s:.){{0,{string.shortest - 1}}}{end}")]
    text = f"/(?s:.){_length_bounds(string)}{end}/"
    return rules.shortest_match_of(rules.terminal_for(" & ".join([text, *conditions])))


def _text_of_patterns(string: StringRules, close: str, conditions: list[str], rules: Rules) -> str:
    marker = close.strip()
    conditions = [*(f"/(?:{write(pattern)})/" for pattern in string.patterns), *conditions]
    if string.shortest or string.longest is not None:
        conditions.append(f"/(?s:.){_length_bounds(string)}/")
    if all(may_hold(pattern, character) for pattern in string.patterns for character in marker):
        conditions.append(not_holding(marker))
    return rules.terminal_for(f"({' & '.join(conditions)}) {literal(close)}")


def _length_bounds(string: StringRules) -> str:
    return f"{{{string.shortest},{'' if string.longest is None else string.longest}}}"
