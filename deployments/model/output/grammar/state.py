"""Follows one choice through its grammar, and says which tokens may come next."""

from collections.abc import Sequence

from llguidance import LLMatcher

from deployments.contracts.failures import RequestError, invalid
from deployments.model.output.grammar.compiler import Compiler


class GrammarState:
    """Until it is engaged, the output is free and costs nothing."""

    def __init__(self, compiler: Compiler, start: LLMatcher, param: str) -> None:
        self.engaged = False
        self._compiler = compiler
        self._start = start
        self._param = param
        self._matcher: LLMatcher | None = None
        self._detour: Sequence[int] = ()

    @property
    def complete(self) -> bool:
        """Whether only the end can follow."""
        return self._matcher is not None and not self._detour and self._matcher.is_stopped()

    def engage(self, detour: Sequence[int] = ()) -> None:
        """The tokens of `detour` may come first. The grammar starts again after them."""
        self.engaged, self._matcher, self._detour = True, self._start.deep_copy(), detour

    def release(self) -> None:
        self.engaged, self._matcher, self._detour = False, None, ()

    def catch_up(self, text: str) -> bool:
        """Takes text that was written before the grammar was engaged, if the grammar allows all of it."""
        assert self._matcher is not None
        token_ids = self._compiler.tokenizer.greedy_tokenize(text)
        return self._matcher.validate_tokens(token_ids) == len(
            token_ids
        ) and self._matcher.consume_tokens(token_ids)

    def advance(self, token: int) -> None:
        on_detour = bool(self._detour) and token == self._detour[0]
        self._detour = self._detour[1:] if on_detour else ()
        if on_detour and not self._detour:
            self.engage()
        elif self._matcher and on_detour and not self._matcher.validate_tokens([token]):
            self._matcher = None
        elif self._matcher and not self._matcher.consume_token(token):
            raise self._failure(self._matcher)

    def mask(self) -> bytes:
        mask = bytearray(self._matcher.compute_bitmask() if self._matcher else self._filled(0))
        if self._matcher and self._matcher.is_error():
            raise self._failure(self._matcher)
        for token in self._detour[:1]:
            mask[token // 8] |= 1 << token % 8
        return bytes(mask)

    def mask_without(self, token_ids: Sequence[int]) -> bytes:
        mask = bytearray(self._filled(0xFF))
        for token in token_ids:
            mask[token // 8] &= ~(1 << token % 8)
        return bytes(mask)

    def _filled(self, octet: int) -> bytes:
        return bytes([octet]) * (4 * -(-self._compiler.tokenizer.vocab_size // 32))

    def _failure(self, matcher: LLMatcher) -> RequestError:
        problem = matcher.get_error().partition("\n")[0][:200]
        return invalid(
            f"{self._param} could not be followed to the end: {problem}",
            self._param,
            "unsupported_constraint",
        )
