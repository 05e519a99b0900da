"""Starts a constraint's grammar part of the way in, for a message that the client has begun."""

import re

from llguidance import LLMatcher, LLTokenizer

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Constraint

_START_OF_JSON = re.compile(r"[{\[]")
_TOKENS_FOR_EACH_MASK = 16


def after_prefill(
    grammar: LLMatcher, tokenizer: LLTokenizer, constraint: Constraint, begun: str
) -> tuple[LLMatcher, str]:
    """Returns the grammar's state after `begun`, the answer so far, and the text that it took.

    Words such as "Here it is: " are no part of what the constraint describes, and are passed over.
    """
    begun = begun.lstrip()
    starts = [0]
    json_start = _START_OF_JSON.search(begun) if constraint.kind == "json_schema" else None
    if json_start:
        starts.append(json_start.start())
    for start in starts:
        state = grammar.deep_copy()
        if _consume(state, tokenizer.greedy_tokenize(begun[start:])):
            return state, begun[start:]
    if json_start and json_start.start() == 0:
        message = (
            f"The last message begins JSON that {constraint.param} does not allow, so it cannot be "
            "continued. Properties come in the schema's order."
        )
        raise invalid(message, "messages")
    return grammar, ""


def _consume(state: LLMatcher, token_ids: list[int]) -> bool:
    for start in range(0, len(token_ids), _TOKENS_FOR_EACH_MASK):
        # Only a mask renews llguidance's budget for work, which all copies of a grammar share.
        state.compute_bitmask()
        if not state.consume_tokens(token_ids[start : start + _TOKENS_FOR_EACH_MASK]):
            return False
    return True
