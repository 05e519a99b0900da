"""Turns one sequence's tokens into deltas: text, stop strings, logprobs and the echoed prompt."""

from deployments.engine.engine import Output
from deployments.engine.sequence import Score, Sequence
from deployments.generation import Candidate, Delta, GenerationRequest, TokenLogprobs
from deployments.model.admission import Plan
from deployments.model.stops import StopMatcher
from deployments.model.vocabulary import Detokenizer, Vocabulary


class Choice:
    """Its state depends on the tokens alone, so `replay` restores it on any replica."""

    def __init__(
        self, request: GenerationRequest, request_id: str, index: int, plan: Plan, vocabulary: Vocabulary
    ) -> None:
        prompt_ids = plan.prompt.token_ids
        self.sequence = Sequence(prompt_ids, plan.params, index % request.n, request.cache_scope, request_id)
        self._index = index
        self._vocabulary = vocabulary
        self._detokenizer = Detokenizer(vocabulary, after=prompt_ids if plan.continues_prompt else [])
        self._stops = StopMatcher(plan.stops)
        self._echo, self._echo_offsets = _spell_prompt(plan, vocabulary) if request.echo else ("", [])
        self._text_length = len(self._echo)
        self.started = False

    def replay(self, token_ids: list[int]) -> None:
        """Takes tokens that the client already has."""
        for token in token_ids:
            self.advance(Output(self.sequence, token, finish_reason=self.sequence.append(token)))
        if token_ids:
            self.sequence.score_prompt = False

    def advance(self, output: Output) -> Delta:
        delta = Delta(self._index) if self.started else self._first_delta()
        self.started = True
        text = ""
        if output.token is not None:
            delta.token_ids.append(output.token)
            if output.score:
                delta.logprobs.append(self._logprobs(output.token, output.score, self._text_length))
            if output.finish_reason != "stop":  # a stop token is not part of the text
                text = self._detokenizer.add(output.token)
        if output.finish_reason:
            text += self._detokenizer.finish()
        self._text_length += len(text)
        may_stop = self.sequence.output_length >= self.sequence.params.min_tokens
        delta.text += self._stops.add(text) if may_stop else text
        delta.finish_reason = "stop" if self._stops.matched else output.finish_reason
        if delta.finish_reason:
            delta.text += self._stops.finish()
        return delta

    def _first_delta(self) -> Delta:
        sequence = self.sequence
        delta = Delta(self._index, text=self._echo, cached_tokens=sequence.cached_tokens or 0)
        if sequence.score_prompt:
            scored = zip(sequence.tokens, [None, *sequence.prompt_scores], self._echo_offsets, strict=False)
            delta.logprobs = [self._logprobs(*entry) for entry in scored]
        return delta

    def _logprobs(self, token: int, score: Score | None, offset: int) -> TokenLogprobs:
        piece = self._vocabulary.piece
        top = [Candidate(other, piece(other), logprob) for other, logprob in score.top] if score else []
        return TokenLogprobs(Candidate(token, piece(token), score.logprob if score else None), top, offset)


def _spell_prompt(plan: Plan, vocabulary: Vocabulary) -> tuple[str, list[int]]:
    """The prompt's text, and where each token starts in it."""
    prompt = plan.prompt
    if prompt.text is not None:
        ends = [end for _, end in prompt.encoding.offsets] if prompt.encoding else [0]
        # Some tokenizers leave a token's leading space out of its span, so go by where the last one ended.
        return prompt.text, [0, *ends[:-1]]
    detokenizer, parts, offsets, length = Detokenizer(vocabulary, after=[], skip_special=False), [], [], 0
    for token in prompt.token_ids:
        offsets.append(length)
        parts.append(detokenizer.add(token))
        length += len(parts[-1])
    return "".join(parts) + detokenizer.finish(), offsets
