"""The smallest pieces of Rayloom's Lark grammars, and the list that collects a grammar's rules."""

import json
import re
from collections.abc import Iterable

from deployments.model.output.grammar.checker import require_short

# These patterns allow indentation, but too little whitespace for a small model to get lost in.
JSON_SPACE = r" |\n[ \t]{0,24}"
OPTIONAL_JSON_SPACE = f"(?:{JSON_SPACE})?"
MARKUP_SPACE = r"[ \n]{0,4}"

_REGEX_ESCAPES = {"/": "\\/", "\n": "\\n", "\r": "\\r", "\\\n": "\\n"}


class Rules:
    """The rules of a grammar that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._length = 0
        self._name_of_body: dict[str, str] = {}

    def new_name(self, stem: str) -> str:
        """Returns an unused name, which the caller must define before it asks for another."""
        return f"{stem}_{len(self.lines)}"

    def define(self, head: str, *alternatives: str) -> None:
        """Raises GrammarError as soon as the grammar is too long, before more of it is written."""
        line = f"{head}: " + "\n | ".join(alternatives)
        self._length += len(line)
        require_short(self._length)
        self.lines.append(line)

    def define_once(self, head: str, body: str) -> None:
        if f"{head}: {body}" not in self.lines:
            self.define(head, body)

    def name_for(self, body: str) -> str:
        """Makes a rule of an expression, unless it has one, and returns the rule's name."""
        if body not in self._name_of_body:
            self._name_of_body[body] = self.new_name("value")
            self.define(self._name_of_body[body], body)
        return self._name_of_body[body]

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


def loosely_spaced(text: str, before: str = "", after: str = "") -> str:
    """A Lark regex for the text, with a little whitespace or none wherever the text has some.

    `before` and `after` are patterns to put around the text.
    """
    words = [escaped(word) for word in re.split(r"[ \n]+", text)]
    return f"/{before}{MARKUP_SPACE.join(words)}{after}/"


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
