"""The smallest pieces of Rayloom's Lark grammars, and the list that collects a grammar's rules."""

import json
import re
from collections.abc import Iterable, Sequence

from deployments.model.output.grammar.checker import require_short
from deployments.model.output.patterns import MARKER, pattern_regex

# These patterns allow indentation, but too little whitespace for a small model to get lost in.
JSON_SPACE = r" |\n[ \t]{0,24}"
OPTIONAL_JSON_SPACE = f"(?:{JSON_SPACE})?"
_MOST_MARKUP_SPACES = 4
MARKUP_SPACE = rf"[ \n]{{0,{_MOST_MARKUP_SPACES}}}"

# llguidance sees at once that the opposite of this matches nothing. With `.*` it would have to
# search, which takes more steps than it may if a long `maxLength` applies too.
_ANY_BYTES = r"(~/[^\s\S]/)"
_WHITESPACE_OR_MARKER = re.compile(rf"(\s+|{MARKER})")
_REGEX_ESCAPES = {"/": "\\/", "\n": "\\n", "\r": "\\r", "\\\n": "\\n"}


class Rules:
    """The rules of a grammar that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._length = 0
        self._name_of_body: dict[tuple[str, str], str] = {}
        self._claimed: set[str] = set()

    def new_name(self, stem: str) -> str:
        """Returns an unused name, which the caller must define before it asks for another."""
        return f"{stem}_{len(self.lines)}"

    def define(self, head: str, *alternatives: str) -> None:
        """Raises GrammarError as soon as the grammar is too long, before more of it is written."""
        line = f"{head}: " + "\n | ".join(alternatives)
        self._length += len(line)
        require_short(self._length)
        self.lines.append(line)

    def claim(self, name: str) -> bool:
        """True for the first caller that asks for this name, who then has to define its rule."""
        is_first = name not in self._claimed
        self._claimed.add(name)
        return is_first

    def name_for(self, body: str) -> str:
        """Makes a rule of an expression, unless it has one, and returns the rule's name."""
        return self._named("value", body)

    def terminal_for(self, body: str) -> str:
        """Like `name_for`, but makes one pattern. Only there does llguidance allow `&` and `~`."""
        return self._named("TEXT", body)

    def shortest_match_of(self, terminal: str) -> str:
        """Names a rule that stops where the terminal first matches, and not where it last does."""
        return self._named("shortest", terminal, attributes="[lazy]")

    def _named(self, stem: str, body: str, attributes: str = "") -> str:
        if (stem, body) not in self._name_of_body:
            self._name_of_body[stem, body] = self.new_name(stem)
            self.define(self._name_of_body[stem, body] + attributes, body)
        return self._name_of_body[stem, body]

    def one_of(self, texts: Iterable[str]) -> str:
        """Returns a name that matches any one of the texts.

        A name in capitals is a terminal. llguidance compiles it into one pattern, whereas it would
        try the alternatives of a rule one by one.
        """
        name = self.new_name("ONE_OF")
        self.define(name, " | ".join(map(literal, texts)))
        return name


def literal(text: str) -> str:
    """A Lark string that matches exactly this text."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def loosely_spaced(pattern: str, before: str = "", after: str = "", name: str = "") -> str:
    """A Lark regex for one of a format's patterns, between the regexes `before` and `after`.

    `name` is the name of the tool. The result is empty if there is nothing to match.
    """
    whole = before + loose_pattern(pattern, name) + after
    return f"/{whole}/" if whole else ""


def loose_pattern(pattern: str, name: str = "") -> str:
    """Allows a little whitespace or none where the pattern has some, and beside its markers."""
    return pattern_regex(pattern, _loose_text, escaped(name))


def _loose_text(text: str) -> str:
    regexes = []
    previous = ""
    for piece in filter(None, _WHITESPACE_OR_MARKER.split(text)):
        if piece.isspace():
            regexes.append(rf"[ \n\t]{{0,{max(len(piece), _MOST_MARKUP_SPACES)}}}")
        elif previous.strip():
            regexes.append(MARKUP_SPACE + escaped(piece))
        else:
            regexes.append(escaped(piece))
        previous = piece
    return "".join(regexes)


def not_starting_with(start: str) -> str:
    """A part of a terminal that matches any text, unless the regex `start` matches at its start."""
    return f"~(/{start}/ {_ANY_BYTES})"


def not_holding(text: str) -> str:
    """A part of a terminal that matches any text in which this one does not occur."""
    return f"~({_ANY_BYTES} {literal(text)} {_ANY_BYTES})"


def any_of(texts: Sequence[str]) -> str:
    """A regex for exactly one of the texts."""
    return "(?:" + "|".join(map(escaped, texts)) + ")"


def escaped(text: str) -> str:
    r"""Escapes text for use inside a regex: `a.b` becomes `a\x{2e}b`."""
    return "".join(char if char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)


def regex(pattern: str) -> str:
    r"""Puts a client's pattern between Lark's slashes: `\d+/\d+` becomes `/\d+\/\d+/`."""
    if not pattern:
        return '""'

    def escape(match: re.Match[str]) -> str:
        return _REGEX_ESCAPES.get(match[0], match[0])

    # Existing escapes are matched too, so that an escaped slash is not escaped a second time.
    return "/" + re.sub(r"\\.|[/\n\r]", escape, pattern, flags=re.DOTALL) + "/"
