"""Follows one reply through its grammar, and says which tokens may come next."""

from collections.abc import Callable, Sequence

from llguidance import LLMatcher, LLTokenizer

from deployments.contracts.failures import RequestError
from deployments.model.output.grammar.errors import failure_during_reply
from deployments.model.output.masks import mask_bytes


class GrammarState:
    """One reply's position in a grammar. Until it is activated, it allows anything at no cost."""

    def __init__(
        self, tokenizer: LLTokenizer, grammar: LLMatcher, param: str, on_failure: Callable[[], None]
    ) -> None:
        """`grammar` is shared and never advanced. `param` is the request field that errors name."""
        self._on_failure = on_failure
        self.active = False
        self._tokenizer = tokenizer
        self._grammar = grammar
        self._param = param
        # The matcher is also None while the reply is in a prefix that the grammar does not allow.
        self._matcher: LLMatcher | None = None
        self._rest_of_prefix: Sequence[int] = ()
        self._has_new_mask = False

    @property
    def complete(self) -> bool:
        """Whether nothing but the end of the reply can follow."""
        if self._matcher is None or self._rest_of_prefix:
            return False
        return self._matcher.is_stopped()

    def activate(self, optional_prefix: Sequence[int] = ()) -> None:
        """Starts the grammar from its beginning.

        The model may first write the tokens of `optional_prefix`, such as those of `<think>`. The
        grammar then starts again after them.
        """
        self.active = True
        self._matcher = self._grammar.deep_copy()
        self._rest_of_prefix = optional_prefix

    def deactivate(self) -> None:
        self.active = False
        self._matcher = None
        self._rest_of_prefix = ()

    def accept_text(self, text: str) -> bool:
        """Advances over text that was generated without a mask, if the grammar allows all of it."""
        assert self._matcher is not None
        token_ids = self._tokenizer.greedy_tokenize(text)
        if self._matcher.validate_tokens(token_ids) < len(token_ids):
            return False
        return self._matcher.consume_tokens(token_ids)

    def advance(self, token: int) -> None:
        """Advances over a token that the last mask allowed."""
        if not self._has_new_mask:
            # Only a mask renews llguidance's budget for work. A replay needs none, but if it used
            # the budget up, it would break the lexer that all copies of the grammar share.
            self.mask()
        self._has_new_mask = False
        if self._rest_of_prefix and token == self._rest_of_prefix[0]:
            self._rest_of_prefix = self._rest_of_prefix[1:]
            if not self._rest_of_prefix:
                self.activate()
                return
            # A token such as `<` may start both the prefix and the answer. Both are then followed.
            if self._matcher and not self._matcher.validate_tokens([token]):
                self._matcher = None
        else:
            self._rest_of_prefix = ()
        if self._matcher and not self._matcher.consume_token(token):
            raise self._failure(self._matcher)

    def mask(self) -> bytes:
        """The tokens that may come next."""
        self._has_new_mask = True
        if self._matcher:
            mask = bytearray(self._matcher.compute_bitmask())
            if self._matcher.is_error():
                raise self._failure(self._matcher)
        else:
            mask = bytearray(mask_bytes(self._tokenizer.vocab_size))
        if self._rest_of_prefix:
            byte, bit = divmod(self._rest_of_prefix[0], 8)
            mask[byte] |= 1 << bit
        return bytes(mask)

    def _failure(self, matcher: LLMatcher) -> RequestError:
        self._on_failure()
        return failure_during_reply(self._param, matcher.get_error())
