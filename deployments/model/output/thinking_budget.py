"""Closes a reply's reasoning once it has used the tokens that the request allows."""

from deployments.model.output.parsers.reasoning import ReasoningParser
from deployments.model.tokens.vocabulary import Vocabulary


class ThinkingBudget:
    """Forces the tokens of the closing tag, so that the model goes on as if it had written them.

    Its state depends on the tokens alone, so it is the same on a replica that takes the reply over.
    """

    def __init__(
        self, tokens: int, parser: ReasoningParser, vocabulary: Vocabulary, answer_opener: str
    ) -> None:
        self._answer_opener = answer_opener
        self._has_closed = False
        self._tokens_left = tokens
        self._parser = parser
        self._vocabulary = vocabulary
        self._closing: list[int] = []
        self._close_if_spent()

    @property
    def forced_token(self) -> int | None:
        """The token that has to come next, if there is one."""
        return self._closing[0] if self._closing else None

    def count_token(self, was_reasoning: bool) -> None:
        """Call this after each token has been parsed, saying if the reasoning was open before."""
        if self._closing:
            del self._closing[0]
        elif was_reasoning:
            self._tokens_left -= 1
        self._close_if_spent()

    def _close_if_spent(self) -> None:
        if self._tokens_left <= 0 and self._parser.stage == "reasoning" and not self._closing:
            text = self._parser.text_that_closes()
            if self._has_closed:
                # gpt-oss may open its reasoning again and again, and so is led into its answer.
                text += self._answer_opener
            self._closing = self._vocabulary.encode(text)
            self._has_closed = True
