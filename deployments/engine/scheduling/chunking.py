"""What a chunk of a sequence costs, and so how long a chunk fits in a step's budget.

Cost is counted in prefilled prompt tokens, the unit of `max_step_tokens`.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from deployments.engine.sequence import Sequence, nothing_indivisible

SCORED_TOKEN_COST = 4
"""The cost of a prompt token that gets a logprob.

Such a token also needs the output layer, and a softmax and a ranking over the whole vocabulary. In
a small model with a large vocabulary, those cost more than all the other layers together.
"""
IMAGE_TOKEN_COST = 4
"""What a tenant is charged for the vision tower's work, for each of an image's tokens."""
# A model that has to prefill with one forward for each token gets this many forwards in a step.
_SINGLE_TOKEN_FORWARDS = 16


@dataclass(frozen=True)
class Chunking:
    """The rules for dividing one model's prompts between steps."""

    step_tokens: int
    resumes_in_chunks: bool = True
    """False for a model that, after a sequence's first chunk, takes only one token a forward."""
    indivisible_around: Callable[[Sequence, int], range] = nothing_indivisible
    """Gives the positions that must share a step, if a cut before a position would part them."""

    def cost(self, sequence: Sequence, start: int, end: int) -> int:
        """The cost of computing the sequence's positions from `start` up to `end`."""
        if start == len(sequence.tokens) - 1:
            return 1
        token_cost = 1
        if sequence.computed and not self.resumes_in_chunks:
            token_cost = max(1, self.step_tokens // _SINGLE_TOKEN_FORWARDS)
        scored = len(sequence.unscored_between(start, end))
        return (end - start) * token_cost + scored * (SCORED_TOKEN_COST - 1)

    def end_within(self, sequence: Sequence, budget: int) -> int:
        """The end of the longest next chunk that fits `budget`. That chunk may be empty."""
        end = self._affordable_end(sequence, budget)
        indivisible = self._indivisible(sequence, end)
        if indivisible:
            return max(sequence.computed, indivisible.start)
        return end

    def earliest_end(self, sequence: Sequence) -> int:
        """The end of the shortest next chunk that the model can compute."""
        end = sequence.computed + 1
        indivisible = self._indivisible(sequence, end)
        return max(end, indivisible.stop)

    def _affordable_end(self, sequence: Sequence, budget: int) -> int:
        start = sequence.computed
        ends = range(start + 1, sequence.computable + 1)
        return start + bisect_right(ends, budget, key=partial(self.cost, sequence, start))

    def _indivisible(self, sequence: Sequence, cut: int) -> range:
        if sequence.images:
            return sequence.images.indivisible_around(cut)
        indivisible = self.indivisible_around(sequence, cut)
        if indivisible or sequence.computed or self.resumes_in_chunks:
            return indivisible
        # Tokens after the first chunk are far slower for this model, so the first chunk is never
        # made smaller than a whole step allows.
        first_chunk = range(self._affordable_end(sequence, self.step_tokens))
        return first_chunk if cut in first_chunk else range(0)
