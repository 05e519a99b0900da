"""Reads a client's Lark grammar into a tree, so that none of its text is copied into our grammars.

It reads the part of Lark that OpenAI's custom tools allow. Anything else raises GrammarError.
"""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.client_regex import enclosed
from deployments.model.output.grammar.lexemes import escaped


class Pattern(NamedTuple):
    """A string, a range of characters or a regex in the grammar, as a regex."""

    regex: str


class Repeat(NamedTuple):
    """A group of alternatives, and how often it occurs: "", "?", "*", "+" or "{2,5}"."""

    alternatives: "Alternatives"
    quantifier: str = ""


Term = str | Pattern | Repeat
"""A `str` is the name of a rule or, in capitals, of a terminal."""
Alternatives = list[list[Term]]


@dataclass
class LarkGrammar:
    """A grammar's rules and terminals by name, and what `%ignore` allows between terminals."""

    definitions: dict[str, Alternatives] = field(default_factory=dict)
    ignored: Alternatives = field(default_factory=list)


_TOKEN = re.compile(
    r"""
      (?P<skipped>   [ \t\r]+ | (?://|\#)[^\n]* )
    | (?P<string>    "(?:[^"\\\n]|\\.)*+"i? )
    | (?P<regex>     /(?:[^/\\\n]|\\.)++/[a-z]* )
    | (?P<name>      [A-Za-z_](?:\w|-(?!>))* )
    | (?P<number>    \d+ )
    | (?P<symbol>    %[a-z]+ | -> | \.\. | [\n:|()\[\]{}?*+~,.!-] )
    | (?P<unknown>   . )
    """,
    re.VERBOSE | re.ASCII,
)
_ENDS_OF_SEQUENCE = ("|", ")", "]", "->", "\n")

_DECIMAL = r"[0-9]+\.[0-9]*|\.[0-9]+"
_EXPONENT = r"[eE][+-]?[0-9]+"
_FLOAT = f"(?:{_DECIMAL})(?:{_EXPONENT})?|[0-9]+{_EXPONENT}"
_COMMON_TERMINALS = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?(?:{_FLOAT})",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"//[^\n]*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": r"--[^\n]*",
}
"""What `%import common.NAME` gives."""


class _Token(NamedTuple):
    kind: str
    text: str


def read_lark(source: str) -> LarkGrammar:
    return _Reader(_tokens_of(source)).read_grammar()


def _tokens_of(source: str) -> list[_Token]:
    tokens: list[_Token] = []
    for match in _TOKEN.finditer(source + "\n"):
        if match.lastgroup == "unknown":
            raise GrammarError(f"its grammar has an unexpected {match[0]!r}")
        # A line that starts with a bar continues the definition above it.
        while match[0] == "|" and tokens and tokens[-1].text == "\n":
            tokens.pop()
        if match.lastgroup != "skipped":
            tokens.append(_Token(str(match.lastgroup), match[0]))
    return tokens


class _Reader:
    """A recursive descent parser. The last token is always a line break."""

    def __init__(self, tokens: list[_Token]) -> None:
        self._unread = tokens[::-1]
        self._grammar = LarkGrammar()

    def read_grammar(self) -> LarkGrammar:
        while self._unread:
            if self._accept("%import"):
                self._read_import()
            elif self._accept("%ignore"):
                self._grammar.ignored += self._read_alternatives()
            elif self._next.text != "\n":
                self._read_definition()
            self._expect("\n")
        return self._grammar

    def _read_import(self) -> None:
        """Reads `common.INT`, `common.INT -> NUMBER` or `common (INT, WS)`."""
        self._expect("common")
        if self._accept("."):
            name = self._take("name")
            self._import(name, self._take("name") if self._accept("->") else name)
            return
        self._expect("(")
        while not self._accept(")"):
            name = self._take("name")
            self._import(name, name)
            self._accept(",")

    def _import(self, name: str, alias: str) -> None:
        if name not in _COMMON_TERMINALS:
            raise GrammarError(f"its grammar imports the unknown terminal {name}")
        self._define(alias, [[Pattern(f"(?:{_COMMON_TERMINALS[name]})")]])

    def _read_definition(self) -> None:
        # These marks, and a priority after the name, only shape the tree that Lark would build.
        self._accept("!")
        self._accept("?")
        name = self._take("name")
        if self._accept("."):
            self._accept("-")
            self._take("number")
        self._expect(":")
        self._define(name, self._read_alternatives())

    def _define(self, name: str, alternatives: Alternatives) -> None:
        if name in self._grammar.definitions:
            raise GrammarError(f"its grammar defines {name} twice")
        self._grammar.definitions[name] = alternatives

    def _read_alternatives(self) -> Alternatives:
        alternatives = [self._read_sequence()]
        while self._accept("|"):
            alternatives.append(self._read_sequence())
        return alternatives

    def _read_sequence(self) -> list[Term]:
        terms = []
        while self._next.text not in _ENDS_OF_SEQUENCE:
            term = self._read_term()
            quantifier = self._read_quantifier()
            terms.append(Repeat([[term]], quantifier) if quantifier else term)
        if self._accept("->"):
            self._take("name")
        return terms

    def _read_term(self) -> Term:
        for opener, closer, quantifier in (("(", ")", ""), ("[", "]", "?")):
            if self._accept(opener):
                alternatives = self._read_alternatives()
                self._expect(closer)
                return Repeat(alternatives, quantifier)
        if self._next.kind == "string":
            return self._read_string_or_range()
        if self._next.kind == "regex":
            regex, _, flags = self._take("regex")[1:].rpartition("/")
            return Pattern(enclosed(regex, flags))
        return self._take("name")

    def _read_string_or_range(self) -> Pattern:
        written = self._take("string")
        text = _string_value(written)
        if self._accept(".."):
            last = _string_value(self._take("string"))
            if len(text) != 1 or len(last) != 1:
                raise GrammarError("a range in its grammar is not between two characters")
            return Pattern(f"[{escaped(text)}-{escaped(last)}]")
        if written.endswith("i"):
            return Pattern(f"(?i:{escaped(text)})")
        return Pattern(escaped(text))

    def _read_quantifier(self) -> str:
        """Returns it as a regex would spell it: `~2..5` becomes `{2,5}`."""
        for symbol in "?*+":
            if self._accept(symbol):
                return symbol
        if self._accept("~"):
            least = self._take("number")
            most = self._take("number") if self._accept("..") else least
        elif self._accept("{"):
            least = self._optional_number() or "0"
            most = self._optional_number() if self._accept(",") else least
            self._expect("}")
        else:
            return ""
        return f"{{{least},{most}}}"

    def _optional_number(self) -> str:
        return self._take("number") if self._next.kind == "number" else ""

    @property
    def _next(self) -> _Token:
        return self._unread[-1]

    def _accept(self, text: str) -> bool:
        """Reads the next token only if it is this text."""
        if self._next.text != text:
            return False
        self._unread.pop()
        return True

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise GrammarError(f"its grammar has {self._next.text!r} in place of {text!r}")

    def _take(self, kind: str) -> str:
        if self._next.kind != kind:
            raise GrammarError(f"its grammar has {self._next.text!r} in place of a {kind}")
        return self._unread.pop().text


def _string_value(written: str) -> str:
    r"""A Lark string is a JSON string that may also hold escapes such as `\x1b`."""

    def as_json_escape(match: re.Match[str]) -> str:
        return r"\u00" if match[0] == r"\x" else match[0]

    try:
        return str(json.loads(re.sub(r"\\.", as_json_escape, written.rstrip("i")), strict=False))
    except ValueError:
        raise GrammarError("a string in its grammar has an unknown escape") from None
