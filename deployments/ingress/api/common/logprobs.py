"""How replies show tokens and their log probabilities."""

from collections.abc import Callable
from typing import Any

from deployments.contracts.events import Candidate, TokenLogprobs
from deployments.ingress.http.json_pieces import LazyArray

# JSON has no infinity, so OpenAI reports this logprob for a token that cannot occur.
_LOWEST_LOGPROB = -9999.0
_SCALARS_PER_CANDIDATE = 3


def token_text(piece: bytes) -> str:
    """A token's text. Part of a character is spelled out as OpenAI does, to keep tokens apart."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def logprob_of(candidate: Candidate) -> float | None:
    """The candidate's logprob, as a number that JSON can hold."""
    if candidate.logprob is None:
        return None
    if candidate.logprob > _LOWEST_LOGPROB:
        return candidate.logprob
    return _LOWEST_LOGPROB


def lazy_top_logprobs(
    tokens: list[TokenLogprobs], to_element: Callable[[TokenLogprobs], Any]
) -> LazyArray:
    """An array with an element for each token, which shows the token's likeliest alternatives."""
    # The last token is the one to go by, because a prompt's first token has no alternatives.
    candidates = 1 + len(tokens[-1].alternatives) if tokens else 1
    return LazyArray(tokens, to_element, scalars_per_element=candidates * _SCALARS_PER_CANDIDATE)


def logprob_entry(token: TokenLogprobs) -> dict[str, Any]:
    """A token and its likeliest alternatives, as chat completions and Responses show them."""
    alternatives = [_candidate_entry(candidate) for candidate in token.top]
    return _candidate_entry(token.chosen) | {"top_logprobs": alternatives}


def _candidate_entry(candidate: Candidate) -> dict[str, Any]:
    return {
        "token": token_text(candidate.piece),
        "logprob": logprob_of(candidate),
        "bytes": list(candidate.piece),
    }
