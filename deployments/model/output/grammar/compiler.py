"""Compiles a request's constraint and tools into an llguidance matcher, and caches the result.

Compiling can take seconds, so callers do it in a worker thread and never in the engine's.
"""

import contextlib
import functools
import json
import queue
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from deployments.contracts.failures import invalid, overloaded
from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.grammar.cache import GrammarCache
from deployments.model.output.grammar.checker import (
    GrammarChecker,
    GrammarError,
    first_problem,
    parser_limits,
    require_short,
)
from deployments.model.output.grammar.errors import refusing_as
from deployments.model.output.grammar.lark import write_grammar
from deployments.model.output.rewriting.rewrite import rewrite_parameters, rewrite_schema
from deployments.model.output.sets import has_sets
from deployments.model.tokens.vocabulary import Vocabulary

COMPILE_LIMIT_S = 10.0
_CHECKER_PROCESSES = 2
_CACHED_GRAMMARS = 128
# A compiled grammar takes up to a hundred bytes for each character, so fewer long ones are kept.
_CACHED_LONG_GRAMMARS = 8
_LONG_GRAMMAR_CHARACTERS = 2**16


class _GrammarVocabulary:
    """A model's vocabulary, with the attributes that llguidance's `TokenizerWrapper` reads.

    Grammars spell markup such as `[TOOL_CALLS]` as text, so the special tokens in `markup_ids` are
    presented as ordinary tokens. No text in a grammar matches any other special token.
    """

    bos_token_id = None

    def __init__(
        self, vocabulary: Vocabulary, size: int, end_ids: list[int], markup_ids: Collection[int]
    ) -> None:
        self._vocabulary = vocabulary
        special_ids = {token for token in vocabulary.special if token < size}
        self._special_ids = special_ids.difference(markup_ids).union(end_ids)
        self.eos_token_id = end_ids[0]
        self.special_token_ids = sorted(self._special_ids)
        self.tokens = [vocabulary.piece(token) for token in range(size)]
        self._token_of_byte = {
            piece[0]: token
            for token, piece in enumerate(self.tokens)
            if len(piece) == 1 and token not in self._special_ids
        }

    def __call__(self, text: bytes) -> list[int]:
        """Tokenizes text, byte by byte if its usual tokens are ones that a grammar cannot use."""
        token_ids = self._vocabulary.encode(text.decode())
        all_in_model = bool(token_ids) and max(token_ids) < len(self.tokens)
        if all_in_model and self._special_ids.isdisjoint(token_ids):
            return token_ids
        return [self._token_of_byte[byte] for byte in text if byte in self._token_of_byte]


class GrammarCompiler:
    """Compiles grammars for one model. Several threads may use it at once."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        call_format: ToolCallFormat,
        vocab_size: int,
        end_ids: Collection[int],
        markup_ids: Collection[int],
        answer_opener: str = "",
    ) -> None:
        self._answer_opener = answer_opener
        self.end_ids = sorted(token for token in end_ids if 0 <= token < vocab_size)
        self._vocabulary = vocabulary
        self._call_format = call_format
        self._vocab_size = vocab_size
        self._markup_ids = markup_ids
        # The last checker used is the first reused, so a second child starts only under load.
        self._idle_checkers: queue.LifoQueue[GrammarChecker] = queue.LifoQueue()
        for _ in range(_CHECKER_PROCESSES):
            self._idle_checkers.put(GrammarChecker())
        self._short_grammars = GrammarCache(_CACHED_GRAMMARS)
        self._long_grammars = GrammarCache(_CACHED_LONG_GRAMMARS)
        self._cached_relaxed_tools = functools.lru_cache(_CACHED_GRAMMARS)(self._relaxed_tools)

    @functools.cached_property
    def tokenizer(self) -> LLTokenizer:
        """llguidance's index of the vocabulary, which is built when a grammar first needs it."""
        tokens = _GrammarVocabulary(
            self._vocabulary, self._vocab_size, self.end_ids, self._markup_ids
        )
        return LLTokenizer(TokenizerWrapper(tokens), eos_token=self.end_ids)

    def rewritten(self, constraint: Constraint | None) -> Constraint | None:
        """The constraint as `compile` takes it: with its schema in llguidance's keywords."""
        if constraint is None or constraint.kind != "json_schema":
            return constraint
        with refusing_as(constraint.param):
            schema = rewrite_schema(constraint.value, strict=True, limit_s=COMPILE_LIMIT_S)
        return replace(constraint, value=schema)

    def compile(
        self,
        constraint: Constraint | None,
        tools: list[Tool],
        *,
        parallel: bool,
        leading_space: bool,
    ) -> tuple[LLMatcher, list[Tool]]:
        """Returns a matcher of the constraint or of tool calls, and the tools as it enforces them.

        The matcher is shared with other requests, so the caller must advance only a copy.
        """
        if not self.end_ids:
            message = "This model has no end token, so its output cannot be constrained."
            raise invalid(message, "model")

        def matcher_with(tools: list[Tool]) -> LLMatcher:
            grammar = write_grammar(
                constraint,
                self._call_format,
                tools,
                parallel=parallel,
                leading_space=leading_space,
                answer_opener=self._answer_opener,
            )
            return self._matcher(grammar)

        if constraint:
            # The constraint is first compiled alone, so that an error names the field at fault.
            with refusing_as(constraint.param):
                if constraint.kind != "grammar":
                    require_short(len(json.dumps(constraint.value, ensure_ascii=False)))
                    matcher = matcher_with([])
                elif tools:
                    raise GrammarError("a grammar cannot be combined with tools")
                else:
                    matcher = self._matcher(constraint.value, from_client=True)
            if not tools:
                return matcher, []
        with contextlib.suppress(GrammarError):
            deadline = time.monotonic() + COMPILE_LIMIT_S
            rewritten = [_rewritten_tool(tool, deadline) for tool in tools]
            return matcher_with(rewritten), rewritten
        with refusing_as("tools"):
            tools = self._cached_relaxed_tools(json.dumps([vars(tool) for tool in tools]))
            return matcher_with(tools), tools

    def forget(self, matcher: LLMatcher) -> None:
        """Call this if a copy of the matcher fails, which may break the lexer of all copies."""
        self._short_grammars.forget(matcher)
        self._long_grammars.forget(matcher)

    def _relaxed_tools(self, tools_json: str) -> list[Tool]:
        """Relaxes each tool's schema until it compiles. The tools are JSON, to be a cache key."""
        deadline = time.monotonic() + COMPILE_LIMIT_S
        return [self._relaxed_tool(Tool(**fields), deadline) for fields in json.loads(tools_json)]

    def _relaxed_tool(self, tool: Tool, deadline: float) -> Tool:
        """Keeps as much of a tool's schema as can be enforced. A strict tool must keep it all."""
        schemas = []
        try:
            schemas.append(_rewritten_tool(tool, deadline).parameters)
        except GrammarError as error:
            problem = f"in the parameters of {tool.name}, {error}"
        if not tool.strict:
            # Only the rewriting may mark a set, because the mark promises a well-formed schema.
            if not has_sets(tool.parameters):
                schemas.append(tool.parameters)
            schemas += [*map(_without_patterns, schemas), {}]
        candidates = [replace(tool, parameters=schema, grammar=None) for schema in schemas]
        if tool.grammar is not None:
            candidates.insert(0, tool)
        for candidate in candidates:
            if time.monotonic() > deadline:
                raise GrammarError(f"they take over {COMPILE_LIMIT_S:g} s to compile")
            try:
                self._matcher(write_grammar(None, self._call_format, [candidate], parallel=False))
                return candidate
            except GrammarError as error:
                problem = f"in the parameters of {tool.name}, {error}"
        raise GrammarError(problem)

    def _matcher(self, grammar: str, *, from_client: bool = False) -> LLMatcher:
        require_short(len(grammar))
        is_long = len(grammar) > _LONG_GRAMMAR_CHARACTERS
        cache = self._long_grammars if is_long else self._short_grammars
        compiled = cache.get((grammar, from_client))
        if compiled is None:
            compiled = self._matcher_or_problem(grammar, from_client)
            cache.put((grammar, from_client), compiled)
        if isinstance(compiled, str):
            raise GrammarError(compiled)
        return compiled

    def _matcher_or_problem(self, grammar: str, from_client: bool) -> LLMatcher | str:
        """Compiles a grammar. A problem is returned and not raised, so that it is cached too."""
        try:
            checker = self._idle_checkers.get(timeout=COMPILE_LIMIT_S)
        except queue.Empty:
            raise overloaded("Too many grammars are being compiled. Try again shortly.") from None
        try:
            checked = checker.check(grammar, from_client, COMPILE_LIMIT_S)
            limits = parser_limits(from_client)
            matcher = LLMatcher(self.tokenizer, checked, log_level=0, limits=limits)
            return first_problem(matcher) or matcher
        except TimeoutError:
            # A timeout is raised and so not cached, because the machine may only have been busy.
            raise GrammarError(f"it takes over {COMPILE_LIMIT_S:g} s to compile") from None
        except GrammarError as error:
            return str(error)
        finally:
            self._idle_checkers.put(checker)


def _rewritten_tool(tool: Tool, deadline: float) -> Tool:
    limit_s = deadline - time.monotonic()
    parameters = rewrite_parameters(tool.parameters, strict=tool.strict, limit_s=limit_s)
    return replace(tool, parameters=parameters)


def _without_patterns(schema: dict[str, Any]) -> Any:
    """Copies a schema without its `pattern` keywords. A property named "pattern" stays."""

    def drop_pattern(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("pattern"), str):
            del node["pattern"]
        return node

    return json.loads(json.dumps(schema), object_hook=drop_pattern)
