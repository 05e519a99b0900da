"""Turns one sequence's tokens into deltas: text, stop strings, logprobs and the echoed prompt."""

import time

from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.contracts.requests import GenerationRequest
from deployments.engine.engine import Output
from deployments.engine.sequence import Score, Sequence
from deployments.kernels.types import OwnState
from deployments.model.output.reply import Replies, Reply
from deployments.model.output.stops import StopMatcher
from deployments.model.prompt.admission import Plan
from deployments.model.tokens.vocabulary import Detokenizer, Vocabulary


class Choice:
    """Its state depends on the tokens alone, so `replay` restores it on any replica."""

    def __init__(
        self, request: GenerationRequest, request_id: str, index: int, plan: Plan, replies: Replies
    ) -> None:
        prompt_ids, vocabulary = plan.prompt.token_ids, replies.vocabulary
        self.sequence = Sequence(
            prompt_ids,
            plan.params,
            index % request.n,
            request.cache_scope,
            request_id,
            request.tenant,
        )
        if plan.prompt.media:
            self.sequence.own_state = OwnState(plan.prompt.media, len(prompt_ids))
        self._index = index
        self._vocabulary = vocabulary
        self._detokenizer = Detokenizer(
            vocabulary,
            prompt_ids if plan.continues_prompt else [],
            not request.sampling.keep_special_tokens,
        )
        self._keep_stop = request.sampling.keep_stop
        self._last_output_at = time.monotonic()
        self._reply = (
            Reply(replies, plan.structure, plan.continues_prompt) if plan.structure else None
        )
        self._stops = StopMatcher(plan.stops)
        self._echo, self._echo_offsets = (
            _spell_prompt(plan, vocabulary)
            if request.echo
            else ("", [0] * len(prompt_ids) * plan.params.score_prompt)
        )
        self._text_length = len(self._echo)
        self._called = False
        self.started = False

    def replay(self, token_ids: list[int]) -> None:
        """Takes the tokens that the client already has, if any, and gets ready for the next."""
        for token in token_ids:
            self._read(Output(self.sequence, token, finish_reason=self.sequence.append(token)))
        if token_ids:
            self.sequence.score_prompt = False
        self._steer()

    def advance(self, output: Output) -> Delta:
        delta, now = self._read(output), time.monotonic()
        delta.waits_s, self._last_output_at = (
            [now - self._last_output_at] * len(delta.token_ids),
            now,
        )
        if not delta.finish_reason:
            self._steer()
        return delta

    def _steer(self) -> None:
        if self._reply:
            self.sequence.allowed = self._reply.mask()

    def _read(self, output: Output) -> Delta:
        delta = Delta(self._index) if self.started else self._first_delta()
        self.started = True
        if output.token is not None:
            delta.token_ids.append(output.token)
            if output.score:
                delta.logprobs.append(self._logprobs(output.token, output.score, self._text_length))
        written = self._decode(output)
        self._text_length += len(written.text)
        if self.sequence.output_length >= self.sequence.params.min_tokens:
            written.text = self._stops.add(written.text)
        if self._stops.matched:
            written.finish_reason, written.stopped_by, written.calls = (
                "stop",
                self._stops.matched,
                [],
            )
            written.text += self._stops.matched * self._keep_stop
        elif written.finish_reason or written.calls:
            written.text += self._stops.finish()
        self._called |= bool(written.calls)
        if self._called and written.finish_reason == "stop":
            written.finish_reason = "tool_calls"
        delta.extend(written)
        return delta

    def _decode(self, output: Output) -> Delta:
        """Stop strings apply to the text of this, and so never to thinking or to a call."""
        reply, token = self._reply, output.token
        written = Delta(self._index, finish_reason=output.finish_reason)
        if output.finish_reason == "stop":  # a stop token is not part of the text
            written.stopped_by, token = token, token if self._keep_stop else None
        if reply is None:
            written.text = "" if token is None else self._detokenizer.add(token)
            written.text += self._detokenizer.finish() if written.finish_reason else ""
            return written
        if token is not None:
            reply.add(token, written)
        if reply.ended:
            written.finish_reason = "stop"
        if written.finish_reason:
            reply.finish(written, cut_short=written.finish_reason == "length")
        return written

    def _first_delta(self) -> Delta:
        sequence = self.sequence
        delta = Delta(self._index, text=self._echo, cached_tokens=sequence.cached_tokens or 0)
        if sequence.score_prompt:
            scored = zip(
                sequence.tokens, [None, *sequence.prompt_scores], self._echo_offsets, strict=False
            )
            delta.logprobs = [self._logprobs(*entry) for entry in scored]
        return delta

    def _logprobs(self, token: int, score: Score | None, offset: int) -> TokenLogprobs:
        piece = self._vocabulary.piece
        top = (
            [Candidate(other, piece(other), logprob) for other, logprob in score.top]
            if score
            else []
        )
        return TokenLogprobs(
            Candidate(token, piece(token), score.logprob if score else None), top, offset
        )


def _spell_prompt(plan: Plan, vocabulary: Vocabulary) -> tuple[str, list[int]]:
    """The prompt's text, and where each token starts in it."""
    prompt = plan.prompt
    if prompt.text is not None:
        ends = [end for _, end in prompt.encoding.offsets] if prompt.encoding else [0]
        # Some tokenizers leave a token's leading space out of its span, so go by where the last one ended.
        return prompt.text, [0, *ends[:-1]]
    detokenizer, parts, offsets, length = (
        Detokenizer(vocabulary, after=[], skip_special=False),
        [],
        [],
        0,
    )
    for token in prompt.token_ids:
        offsets.append(length)
        parts.append(detokenizer.add(token))
        length += len(parts[-1])
    return "".join(parts) + detokenizer.finish(), offsets
