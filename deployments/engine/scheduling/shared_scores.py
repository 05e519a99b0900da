"""Lets the choices of one request score their common prompt only once."""

from collections import Counter
from collections.abc import Hashable

from deployments.engine.cache.prefixes import hash_block
from deployments.engine.sequence import Score, Sequence


class SharedPromptScores:
    """Copies prompt logprobs to a sequence from a sibling that has already computed them.

    Without the copy, a sequence that scores its prompt could not use the prefix cache, because
    the cache holds no logits.
    """

    def __init__(self) -> None:
        self._sequence_counts: Counter[Hashable] = Counter()
        self._prompt_hashes: dict[Sequence, bytes] = {}
        self._score_lists: dict[Hashable, dict[bytes, list[list[Score]]]] = {}
        """By request and then by prompt, the `prompt_scores` of each sequence that had its turn."""

    def join(self, sequence: Sequence) -> None:
        """Keeps the request's scores at least until this sequence leaves."""
        self._sequence_counts[sequence.request] += 1

    def leave(self, sequence: Sequence) -> None:
        """Forgets a request's scores when its last sequence ends."""
        self._prompt_hashes.pop(sequence, None)
        self._sequence_counts[sequence.request] -= 1
        if not self._sequence_counts[sequence.request]:
            del self._sequence_counts[sequence.request]
            self._score_lists.pop(sequence.request, None)

    def catch_up(self, sequence: Sequence) -> None:
        """Gives a waiting sequence the scores that its siblings have, and shares its own."""
        if not sequence.unscored:
            return
        by_prompt = self._score_lists.setdefault(sequence.request, {})
        if sequence not in self._prompt_hashes:
            prompt_hash = hash_block(b"", sequence.tokens[: sequence.prompt_length])
            self._prompt_hashes[sequence] = prompt_hash
            by_prompt.setdefault(prompt_hash, []).append(sequence.prompt_scores)
        longest = max(by_prompt[self._prompt_hashes[sequence]], key=len)
        sequence.prompt_scores.extend(longest[len(sequence.prompt_scores) :])
