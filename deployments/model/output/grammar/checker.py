"""Compiles each grammar in a child process before the replica compiles it.

llguidance cannot be interrupted, and some grammars crash it. A child can be killed, and its crash
harms nobody. The child runs this file as a script, which therefore imports nothing from Rayloom.
Parent and child exchange one line of JSON each way for a grammar.
"""

import json
import resource
import select
import subprocess
import sys
import threading

from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.gbnf_to_lark import any_to_lark

_MAX_GRAMMAR_CHARACTERS = 2**21
_CHILD_MEMORY_BYTES = 2 * 2**30
# The child's stack is far smaller than a thread's usual stack, so that a grammar that passes in
# the child cannot overflow a stack in the replica.
_CHILD_STACK_BYTES = 2**20


class GrammarError(Exception):
    """A grammar cannot be used. The message completes the sentence "It cannot be enforced: ..."."""


def require_short(characters: int) -> None:
    """Refuses a grammar of this many characters, if they are too many."""
    if characters > _MAX_GRAMMAR_CHARACTERS:
        raise GrammarError(f"it is longer than {_MAX_GRAMMAR_CHARACTERS} characters")


def parser_limits(from_client: bool) -> LLParserLimits:
    """The work that llguidance may do for one token.

    A client's own grammar gets the library's defaults. A grammar that Rayloom wrote gets enough for
    the widest schema that Rayloom accepts.
    """
    if from_client:
        return LLParserLimits(verbose_errors=False)
    return LLParserLimits(max_items_in_row=2**15, step_max_items=2**19, verbose_errors=False)


class GrammarChecker:
    """Owns one child process, which starts on demand. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def check(self, grammar: str, from_client: bool, timeout_s: float) -> str:
        """Returns the grammar in llguidance's own form, or raises GrammarError or TimeoutError.

        A grammar `from_client` may be GBNF or Lark. Any other is Lark that Rayloom wrote.
        """
        if not from_client:
            grammar = LLMatcher.grammar_from_lark(grammar)
        child = self._running_child()
        assert child.stdin is not None
        assert child.stdout is not None
        child.stdin.write(json.dumps([grammar, from_client]).encode() + b"\n")
        child.stdin.flush()
        readable, _, _ = select.select([child.stdout], [], [], timeout_s)
        answer = child.stdout.readline() if readable else b""
        if not answer:
            child.kill()
            child.communicate()
            if not readable:
                raise TimeoutError
            # The child closed its output without an answer, which means that it crashed.
            raise GrammarError("it is too large or too deep")
        converted, problem = json.loads(answer)
        if problem:
            raise GrammarError(problem)
        return str(converted or grammar)

    def _running_child(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            # -P keeps this folder off the child's import path, where lark.py could hide a library.
            self._child = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return self._child


def first_problem(matcher: LLMatcher) -> str:
    """Computes a new matcher's first mask. Returns what went wrong, or "" if nothing did."""
    matcher.compute_bitmask()
    problem = matcher.get_error().partition("<state>")[0].strip()
    if problem.startswith("NoExtension"):
        return "no text can match it"
    return problem


def _answer_parent() -> None:
    """The child's loop. It needs no model's vocabulary, and so uses a token for each byte."""
    tokenizer = LLTokenizer("byte")
    for line in sys.stdin:
        grammar, from_client = json.loads(line)
        converted = None
        try:
            if from_client:
                converted = LLMatcher.grammar_from_lark(any_to_lark(grammar))
            limits = parser_limits(from_client)
            matcher = LLMatcher(tokenizer, converted or grammar, log_level=0, limits=limits)
            problem = first_problem(matcher)
        except Exception as error:
            problem = str(error) or type(error).__name__
        print(json.dumps([converted, problem]), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (_CHILD_MEMORY_BYTES, _CHILD_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_CHILD_STACK_BYTES)
    worker = threading.Thread(target=_answer_parent)
    worker.start()
    worker.join()
