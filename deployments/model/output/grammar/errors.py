"""Turns problems with a grammar into errors that make sense to the client."""

import contextlib
import re
from collections.abc import Iterator

from deployments.contracts.failures import RequestError, invalid
from deployments.model.output.grammar.checker import GrammarError

# llguidance points into the grammar that Rayloom wrote, which the client has never seen, and
# recommends options that the client cannot set.
_LIBRARY_DETAILS = re.compile(
    r"at \d+\(\d+\): "  # A line and column.
    r"|\n +\d+ \|.*"  # A quoted line of the grammar.
    r"|\n +\|.*"  # The pointer below a quoted line.
    r"|\. Enable 'coerce_one_of.*"
)

_TOO_MANY_ALTERNATIVES = "it leaves too many alternatives open at one place, or nests too deeply"
_TOO_COMPLEX = "its strings and patterns are too many or too complex"
# Words from llguidance's messages about its internal limits, and what they mean for the client.
_LIBRARY_LIMITS = {
    "Current row has": _TOO_MANY_ALTERNATIVES,
    "Too many items": _TOO_MANY_ALTERNATIVES,
    "too many expressions": _TOO_COMPLEX,
    "too many states": _TOO_COMPLEX,
    "fuel exhausted": _TOO_COMPLEX,
    "lexer precomputation failed": _TOO_COMPLEX,
    "initial lexer configuration": _TOO_COMPLEX,
    "grammar size (number of symbols)": "it has too many rules or properties",
    "schema too large": "it has too many subschemas",
}


@contextlib.contextmanager
def refusing_as(param: str) -> Iterator[None]:
    """Turns a `GrammarError` into a 400 that names the request's field `param`."""
    try:
        yield
    except GrammarError as error:
        message = f"{param} cannot be enforced: {_reworded(str(error))[:400]}"
        raise invalid(message, param, "unsupported_constraint") from None


def failure_during_reply(param: str, problem: str) -> RequestError:
    """The error for a grammar that compiled, but that llguidance gave up on during a reply."""
    first_line = problem.partition("\n")[0]
    message = f"{param} could not be followed to the end: {_reworded(first_line)[:200]}"
    return invalid(message, param, "unsupported_constraint")


def _reworded(problem: str) -> str:
    problem = _LIBRARY_DETAILS.sub("", problem)
    for words, meaning in _LIBRARY_LIMITS.items():
        if words in problem:
            return meaning
    if "%json" in problem or "JSON schema" in problem:
        problem = problem.replace("failed to compile JSON schema: ", "")
        problem = problem.replace("regex parse", "pattern parse")
        problem = re.sub(
            r"Resource ('.*?') is not present.*",
            r"$ref \1 is not in the schema, and is never fetched",
            problem,
        )
    return " ".join(problem.split())
