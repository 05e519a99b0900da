"""Turns a request's constraint and tools into a matcher, off the engine's thread and with a cache."""

import contextlib
import functools
import json
import queue
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from deployments.contracts.failures import invalid, overloaded
from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.grammar.lark import write_grammar
from deployments.model.output.grammar.trial import LIMITS, GrammarError, Trial, first_problem
from deployments.model.output.markup.syntax import CallSyntax
from deployments.model.tokens.vocabulary import Vocabulary

COMPILE_LIMIT_S = 10.0
_COMPILERS = 2
_CACHED_GRAMMARS = 128
_LONGEST_GRAMMAR = 2**21


class _Tokens:
    """The vocabulary as llguidance takes it. A special token that is markup counts as its text."""

    bos_token_id = None

    def __init__(
        self, vocabulary: Vocabulary, size: int, ends: list[int], markup_ids: Collection[int]
    ) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = ends[0]
        self._hidden = {
            *(token for token in vocabulary.special if token not in markup_ids and token < size),
            *ends,
        }
        self.special_token_ids = sorted(self._hidden)
        self.tokens = list(map(vocabulary.piece, range(size)))
        self._of_byte = {
            p[0]: token
            for token, p in enumerate(self.tokens)
            if len(p) == 1 and token not in self._hidden
        }

    def __call__(self, text: bytes) -> list[int]:
        token_ids = self._vocabulary.encode(text.decode())
        if token_ids and self._hidden.isdisjoint(token_ids) and max(token_ids) < len(self.tokens):
            return token_ids
        return [self._of_byte[byte] for byte in text if byte in self._of_byte]


class Compiler:
    def __init__(
        self,
        vocabulary: Vocabulary,
        syntax: CallSyntax,
        size: int,
        end_ids: Collection[int],
        markup_ids: Collection[int],
    ) -> None:
        self.end_ids = sorted(token for token in end_ids if 0 <= token < size)
        self._tokens = functools.partial(_Tokens, vocabulary, size, self.end_ids, markup_ids)
        self._trials: queue.LifoQueue[Trial] = queue.LifoQueue()
        for _ in range(_COMPILERS):
            self._trials.put(Trial())
        self._compile = functools.lru_cache(_CACHED_GRAMMARS)(self._compile_anew)
        self._loosened = functools.lru_cache(_CACHED_GRAMMARS)(self._loosen_anew)
        self._syntax = syntax

    @functools.cached_property
    def tokenizer(self) -> LLTokenizer:
        return LLTokenizer(TokenizerWrapper(self._tokens()), eos_token=self.end_ids)

    def matcher(
        self, constraint: Constraint | None, tools: list[Tool], parallel: bool, leading_space: bool
    ) -> tuple[LLMatcher, list[Tool]]:
        """Matches the constraint or calls of the tools, which it returns as enforced. It is shared, so use a copy."""
        if not self.end_ids:
            raise invalid(
                "This model has no end token, so its output cannot be constrained.", "model"
            )
        write = functools.partial(
            write_grammar, constraint, self._syntax, parallel=parallel, leading_space=leading_space
        )
        if constraint:
            with _blaming(constraint.param):
                if constraint.kind == "grammar" and tools:
                    raise GrammarError("a grammar cannot be combined with tools")
                is_grammar = constraint.kind == "grammar"
                alone = self._checked(
                    constraint.value if is_grammar else write([]), may_be_gbnf=is_grammar
                )
            if not tools:
                return alone, []
        with contextlib.suppress(GrammarError):
            return self._checked(write(tools)), tools
        with _blaming("tools"):
            tools = self._loosened(json.dumps([vars(tool) for tool in tools]))
            return self._checked(write(tools)), tools

    def _loosen_anew(self, tools: str) -> list[Tool]:
        deadline = time.monotonic() + COMPILE_LIMIT_S
        return [self._enforceable(Tool(**tool), deadline) for tool in json.loads(tools)]

    def _enforceable(self, tool: Tool, deadline: float) -> Tool:
        """A tool that is not strict is held to as much of its schema as can be."""
        looser: list[dict[str, Any]] = (
            [] if tool.strict else [_without_patterns(tool.parameters), {}]
        )
        for parameters in (tool.parameters, *looser):
            if time.monotonic() > deadline:
                raise GrammarError(f"they take over {COMPILE_LIMIT_S:g} s to compile")
            try:
                candidate = replace(tool, parameters=parameters)
                self._checked(write_grammar(None, self._syntax, [candidate], parallel=False))
                return candidate
            except GrammarError as error:
                problem = f"in the parameters of {tool.name}, {error}"
        raise GrammarError(problem)

    def _checked(self, lark: str, may_be_gbnf: bool = False) -> LLMatcher:
        if len(lark) > _LONGEST_GRAMMAR:
            raise GrammarError(f"it is longer than {_LONGEST_GRAMMAR} characters")
        compiled = self._compile(lark, may_be_gbnf)
        if isinstance(compiled, str):
            raise GrammarError(compiled)
        return compiled

    def _compile_anew(self, lark: str, may_be_gbnf: bool) -> LLMatcher | str:
        """A problem is returned, so that it is cached too."""
        try:
            trial = self._trials.get(timeout=COMPILE_LIMIT_S)
        except queue.Empty:
            raise overloaded("Too many grammars are being compiled. Try again shortly.") from None
        try:
            grammar = trial.check(
                lark if may_be_gbnf else LLMatcher.grammar_from_lark(lark),
                may_be_gbnf,
                COMPILE_LIMIT_S,
            )
            matcher = LLMatcher(self.tokenizer, grammar, log_level=0, limits=LIMITS)
            return first_problem(matcher) or matcher
        except TimeoutError:  # not cached, as the machine may only have been busy
            raise GrammarError(f"it takes over {COMPILE_LIMIT_S:g} s to compile") from None
        except GrammarError as error:
            return str(error)
        finally:
            self._trials.put(trial)


@contextlib.contextmanager
def _blaming(param: str) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        # llguidance adds the place in our grammar, and advice about its own options.
        problem = re.sub(
            r"at \d+\(\d+\): |\n +\d+ \|.*|\n +\|.*|\. Enable 'coerce_one_of.*", "", str(error)
        )
        if "%json" in problem or "JSON schema" in problem:
            problem = problem.replace("failed to compile JSON schema: ", "").replace(
                "regex parse", "pattern parse"
            )
            problem = re.sub(
                r"Resource ('.*?') is not present.*",
                r"$ref \1 is not in the schema, and is never fetched",
                problem,
            )
        message = f"{param} cannot be enforced: {' '.join(problem.split())[:400]}"
        raise invalid(message, param, "unsupported_constraint") from None


def _without_patterns(schema: dict[str, Any]) -> Any:
    def drop(node: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in node.items()
            if key != "pattern" or not isinstance(value, str)
        }

    return json.loads(json.dumps(schema), object_hook=drop)
