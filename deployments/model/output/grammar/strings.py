"""Writes the grammar of strings that are not JSON: unescaped text, and Python's strings."""

import json
from collections.abc import Sequence

from deployments.model.output.formats import Delimiters
from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.lexemes import Rules, any_of, escaped, literal
from deployments.model.output.schemas import Schema, enum_values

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
    schema: Schema, around: Delimiters, rules: Rules, never_starts_with: Sequence[str] = ()
) -> str:
    """Matches an unescaped string with its delimiters, such as `<|"|>Oslo<|"|>`."""
    if (texts := _listed_texts(schema)) is not None:
        return rules.one_of(map(around.wrap, texts))
    end = escaped(around.close.strip())
    allowed_start = ""
    if never_starts_with:
        allowed_start = f" & ~/{any_of(never_starts_with)}(?s:.*)/"
    if "minLength" in schema or "maxLength" in schema:
        text = f"/(?s:.){_length_bounds(schema)}/ & ~/(?s:.*){end}(?s:.*)/{allowed_start}"
        rest = rules.terminal_for(f"({text}) {literal(around.close)}")
    else:
        rest = rules.shortest_match_of(rules.terminal_for(f"/(?s:.*){end}/{allowed_start}"))
    return f"{literal(around.open)} {rest}" if around.open else rest


def quoted_text(schema: Schema, rules: Rules) -> str:
    """Matches a string in single or double quotes, with the escapes of Python or of JSON."""
    if (texts := _listed_texts(schema)) is not None:
        return rules.one_of(spelling for text in texts for spelling in quoted_spellings(text))
    return f"/{quoted_pattern(_length_bounds(schema))}/"


def quoted_pattern(bounds: str = "*") -> str:
    strings = [rf"{quote}(?:[^{quote}\\]|\\(?:{_ESCAPE})){bounds}{quote}" for quote in "'\""]
    return f"(?:{'|'.join(strings)})"


def quoted_spellings(text: str) -> list[str]:
    return [repr(text), json.dumps(text, ensure_ascii=False)]


def _listed_texts(schema: Schema) -> list[str] | None:
    values = enum_values(schema)
    if values is None:
        return None
    texts = [value for value in values if isinstance(value, str)]
    if not texts:
        raise GrammarError("the enum of a string lists no string")
    return texts


def _length_bounds(schema: Schema) -> str:
    bounds = f"{schema.get('minLength', 0)},{schema.get('maxLength', '')}"
    if not bounds.replace(",", "").isdecimal():
        raise GrammarError("minLength and maxLength must be whole numbers")
    return f"{{{bounds}}}"
