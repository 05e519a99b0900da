"""Compiles grammars in a child process first. llguidance cannot be interrupted, and some input crashes it."""

import json
import resource
import select
import subprocess
import sys
import threading

from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.gbnf_to_lark import any_to_lark

LIMITS = LLParserLimits(verbose_errors=False)
_MEMORY_BYTES = 2 << 30
# Well below a thread's usual stack, so that what passes here cannot overflow one in the replica.
_STACK_BYTES = 1 << 20


class GrammarError(Exception):
    """The message says what is wrong with the grammar."""


class Trial:
    """One child, started when first needed and replaced when it is lost. For one thread at a time."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def check(self, grammar: str, may_be_gbnf: bool, seconds: float) -> str:
        """Returns the grammar in a form that llguidance takes."""
        if self._child is None or self._child.poll() is not None:
            command = [sys.executable, "-P", __file__]
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        child = self._child
        assert child.stdin is not None
        assert child.stdout is not None
        child.stdin.write(json.dumps([grammar, may_be_gbnf]).encode() + b"\n")
        child.stdin.flush()
        in_time = select.select([child.stdout], [], [], seconds)[0]
        if not (line := child.stdout.readline() if in_time else b""):
            child.kill()
            child.communicate()
            raise GrammarError("it is too large or too deep") if in_time else TimeoutError
        converted, problem = json.loads(line)
        if problem:
            raise GrammarError(problem)
        return str(converted or grammar)


def first_problem(matcher: LLMatcher) -> str:
    matcher.compute_bitmask()
    problem = matcher.get_error().partition("<state>")[0].strip()
    return "no text can match it" if problem.startswith("NoExtension") else problem


def _answer_parent() -> None:
    tokenizer = LLTokenizer("byte")
    for line in sys.stdin:
        grammar, may_be_gbnf = json.loads(line)
        try:
            converted = LLMatcher.grammar_from_lark(any_to_lark(grammar)) if may_be_gbnf else None
            problem = first_problem(
                LLMatcher(tokenizer, converted or grammar, log_level=0, limits=LIMITS)
            )
        except Exception as error:
            converted, problem = None, str(error) or type(error).__name__
        print(json.dumps([converted, problem]), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_STACK_BYTES)
    reader = threading.Thread(target=_answer_parent)
    reader.start()
    reader.join()
