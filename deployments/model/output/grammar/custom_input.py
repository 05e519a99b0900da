r"""Turns the grammar of a custom tool's input into one regex, which the input's string must match.

llguidance cannot put a Lark grammar inside a JSON string. Escaping each terminal would not do
either: its lexer never goes back, so `/.*/` would take the backslash of the `\n` that ends a line.
It does match a schema's `pattern` in escaped form, and one regex has no borders between terminals.

A regex cannot count brackets, so rules that nest are written out to a fixed depth.
"""

import contextlib
import functools

from deployments.contracts.requests import Tool
from deployments.model.output.formats import Delimiters
from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.client_lark import (
    Alternatives,
    LarkGrammar,
    Pattern,
    Repeat,
    Term,
    read_lark,
)
from deployments.model.output.grammar.client_regex import enclosed
from deployments.model.output.grammar.lexemes import (
    Rules,
    escaped,
    literal,
    not_holding,
    not_starting_with,
    regex,
)
from deployments.model.output.schemas import Schema

_MAX_CHARACTERS = 2**16
"""The limit for a client's grammar, and for the regex that it becomes."""
_NESTING_DEPTHS = (16, 12, 8, 6, 5, 4, 3)
"""The first depth that fits is used. To allow less would forbid too much of what is valid."""
_MAX_OPEN_GROUPS = 60
"""llguidance refuses a regex that nests 250 deep, and one group can take four of those levels."""


class _TooLongError(GrammarError):
    def __init__(self) -> None:
        super().__init__("its grammar is too large")


def input_schema(tool: Tool) -> Schema:
    """The schema of the input as a JSON string."""
    return {"type": "string", "pattern": f"^{_input_regex(tool)}$"}


def raw_input(
    tool: Tool, around: Delimiters, rules: Rules, never_starts_with: str | None = None
) -> str:
    """Matches the input unescaped, with its delimiters. It cannot hold the closing one."""
    conditions = [regex(_input_regex(tool)), not_holding(around.close.strip())]
    if never_starts_with:
        conditions.append(not_starting_with(escaped(never_starts_with)))
    rest = rules.terminal_for(f"({' & '.join(conditions)}) {literal(around.close)}")
    return f"{literal(around.open)} {rest}" if around.open else rest


def _input_regex(tool: Tool) -> str:
    """Matches the texts that the tool's grammar allows. Raises GrammarError if there is none."""
    assert tool.grammar is not None
    if len(tool.grammar) > _MAX_CHARACTERS:
        raise _TooLongError
    if tool.grammar_syntax == "regex":
        return enclosed(tool.grammar)
    try:
        return _lark_as_regex(tool.grammar)
    except RecursionError:
        raise GrammarError("its grammar is too deep") from None


@functools.lru_cache(maxsize=64)
def _lark_as_regex(source: str) -> str:
    grammar = read_lark(source)
    for depth in _NESTING_DEPTHS:
        with contextlib.suppress(_TooLongError):
            return _RegexWriter(grammar, depth).write()
    raise _TooLongError


class _RegexWriter:
    """Writes each rule in the place of its name. A rule may hold itself `depth` times over.

    A method returns None for a part that no text can match within that depth.
    """

    def __init__(self, grammar: LarkGrammar, depth: int) -> None:
        self._grammar = grammar
        self._depth = depth
        self._open_names: list[str] = []
        self._open_groups = 0
        self._characters_left = _MAX_CHARACTERS
        self._ignored = ""

    def write(self) -> str:
        self._ignored = self._repeat(Repeat(self._grammar.ignored, "*"), in_terminal=True) or ""
        start = self._named("start", in_terminal=False)
        if start is None:
            raise GrammarError("no text can match its grammar")
        return self._ignored + start

    def _named(self, name: str, in_terminal: bool) -> str | None:
        if name not in self._grammar.definitions:
            raise GrammarError(f"its grammar does not define {name}")
        if self._open_names.count(name) > self._depth:
            return None
        self._open_names.append(name)
        written = self._group(_with_loops(name, self._grammar.definitions[name]), in_terminal)
        self._open_names.pop()
        return written

    def _group(self, alternatives: Alternatives, in_terminal: bool) -> str | None:
        self._counted("(?:)" + "|" * len(alternatives))
        self._open_groups += 1
        if self._open_groups > _MAX_OPEN_GROUPS:
            raise _TooLongError
        sequences = []
        for sequence in alternatives:
            terms = [self._term(term, in_terminal) for term in sequence]
            if None not in terms:
                sequences.append("".join(filter(None, terms)))
        self._open_groups -= 1
        return f"(?:{'|'.join(sequences)})" if sequences else None

    def _repeat(self, repeat: Repeat, in_terminal: bool) -> str | None:
        group = self._group(repeat.alternatives, in_terminal)
        if group is not None:
            return group + self._counted(repeat.quantifier)
        return "" if repeat.quantifier.startswith(("?", "*", "{0,")) else None

    def _term(self, term: Term, in_terminal: bool) -> str | None:
        self._counted("")
        if isinstance(term, Repeat):
            return self._repeat(term, in_terminal)
        if isinstance(term, Pattern):
            terminal: str | None = self._counted(term.regex)
        elif term.isupper():
            terminal = self._named(term, in_terminal=True)
        else:
            return self._named(term, in_terminal)
        if terminal is None or in_terminal:
            return terminal
        return terminal + self._counted(self._ignored)

    def _counted(self, text: str) -> str:
        """Stops the writing as soon as the regex is too long, as it can grow exponentially."""
        self._characters_left -= max(1, len(text))
        if self._characters_left < 0:
            raise _TooLongError
        return text


def _with_loops(name: str, alternatives: Alternatives) -> Alternatives:
    """Rewrites `list: item | list "," item` as `list: item ("," item)*`, which has no depth."""
    prefixes: Alternatives = []
    middles: Alternatives = []
    suffixes: Alternatives = []
    for sequence in alternatives:
        if sequence[:1] == [name]:
            suffixes.append(sequence[1:])
        elif sequence[-1:] == [name]:
            prefixes.append(sequence[:-1])
        else:
            middles.append(sequence)
    if not prefixes and not suffixes:
        return alternatives
    before: list[Term] = [Repeat(prefixes, "*")] if prefixes else []
    after: list[Term] = [Repeat(suffixes, "*")] if suffixes else []
    return [[*before, Repeat(middles), *after]]
