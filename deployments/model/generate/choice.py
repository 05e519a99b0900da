"""Turns one sequence's tokens into deltas: text, reasoning, tool calls and logprobs."""

import time

from deployments.contracts.events import Delta
from deployments.contracts.requests import GenerationRequest
from deployments.engine.images.prompt import PromptImages
from deployments.engine.output import Output
from deployments.engine.sequence import LoadedAdapter, Sequence
from deployments.kernels.batch import OwnState
from deployments.model.generate.echo import NO_ECHO, Echo
from deployments.model.generate.logprobs import token_logprobs
from deployments.model.output.planning import ReplyPlanner
from deployments.model.output.reply import ReplyParser
from deployments.model.output.stops import StopMatcher
from deployments.model.prompt.admission import Plan
from deployments.model.tokens.decoders import Detokenizer


class Choice:
    """One of a request's completions: the engine's sequence, and the state of its text.

    The state depends only on the tokens generated so far, so `replay` restores it on any replica.
    """

    def __init__(
        self,
        request: GenerationRequest,
        request_id: str,
        index: int,
        plan: Plan,
        replies: ReplyPlanner,
        echo: Echo = NO_ECHO,
        images: PromptImages | None = None,
        adapter: LoadedAdapter | None = None,
    ) -> None:
        """`images` is for the fused runner. The plain runner finds a prompt's images by itself."""
        prompt_ids = plan.prompt.token_ids
        self.sequence = Sequence(
            prompt_ids,
            plan.params,
            choice=index % request.n,
            cache_scope=request.cache_scope,
            request=request_id,
            tenant=request.tenant,
            images=images,
            adapter=adapter,
        )
        if plan.prompt.media and not images:
            self.sequence.own_state = OwnState(plan.prompt.media.remake, len(prompt_ids))
        self.echo = echo
        self.started = False
        """Whether the choice has had an output, on this replica or before a failover."""
        self.started_here = False
        """Whether the choice has had an output on this replica."""
        self._index = index
        self._vocabulary = replies.vocabulary
        self._detokenizer = Detokenizer(
            replies.vocabulary,
            after=prompt_ids if plan.continues_prompt else [],
            skip_special=not request.sampling.keep_special_tokens,
        )
        self._parser: ReplyParser | None = None
        """Separates reasoning, text and tool calls. A reply that is only free text needs none."""
        if plan.structure:
            self._parser = ReplyParser(replies, plan.structure, plan.continues_prompt)
            self.sequence.follows_grammar = plan.structure.uses_masks
        self._needs_no_single_tokens = (
            plan.params.logprobs is None and not self.sequence.follows_grammar
        )
        self._stops = StopMatcher(plan.stops) if plan.stops else None
        self._keep_stop = request.sampling.keep_stop
        self._text_length = len(echo.text)
        self._token_count = 0
        """The tokens that have become text. The engine may be some steps further."""
        self._has_called_tool = False
        self._last_output_at = time.monotonic()

    def replay(self, token_ids: list[int]) -> None:
        """Takes tokens that the client already has, if any, and gets ready for the next token.

        A long reply can be replayed in several calls.
        """
        for token in token_ids:
            finish_reason = self.sequence.append(token)
            self._delta_for(Output(self.sequence, token, finish_reason=finish_reason))
        if token_ids:
            # The client received the prompt's logprobs together with the first token.
            self.sequence.score_prompt = False
        self._constrain_next_token()

    def advance(self, output: Output) -> Delta:
        """Takes the engine's next output, and returns what the client should receive for it."""
        delta = self._delta_for_run(output) if output.gathered else self._delta_for(output)
        self.started_here = True
        now = time.monotonic()
        if count := len(delta.token_ids):
            delta.waits_s = [(now - self._last_output_at) / count] * count
        self._last_output_at = now
        if self._parser and not delta.finish_reason:
            self._constrain_next_token()
        # Gathering begins after the first text, so that it adds nothing to the time to that.
        if self._needs_no_single_tokens and delta.shows_something:
            self.sequence.may_gather = True
        return delta

    def _constrain_next_token(self) -> None:
        if self._parser:
            self.sequence.allowed = self._parser.mask()

    def _delta_for_run(self, output: Output) -> Delta:
        """Takes the gathered tokens and the newest. Plain text needs no work for each token."""
        assert output.token is not None
        token_ids = [*output.gathered, output.token]
        is_plain = self._parser is None and output.finish_reason is None
        text = self._text_of_run(token_ids) if is_plain else None
        if text is None:
            return self._delta_token_by_token(output)
        self._token_count += len(token_ids)
        self._text_length += len(text)
        return Delta(self._index, token_ids, self._stops.add(text) if self._stops else text)

    def _text_of_run(self, token_ids: list[int]) -> str | None:
        """Decodes the tokens. If one might end the choice, it decodes none and returns None."""
        text = self._detokenizer.peek_whole(token_ids)
        if text is not None and self._passes_stop_strings(text):
            # After whole tokens, the detokenizer's state depends on the last one alone.
            self._detokenizer.add(token_ids[-1])
            return text
        if self._stops is None:
            return "".join(map(self._detokenizer.add, token_ids))
        return None

    def _delta_token_by_token(self, output: Output) -> Delta:
        """Drops the tokens that follow one that ends the choice."""
        delta = Delta(self._index)
        for each in (*(Output(self.sequence, token) for token in output.gathered), output):
            delta.extend(self._delta_for(each))
            if delta.finish_reason:
                break
        return delta

    def _passes_stop_strings(self, text: str) -> bool:
        """Whether it makes no difference to the stop strings if the text comes in one piece."""
        if self._stops is None:
            return True
        applies_throughout = self._token_count >= self.sequence.params.min_tokens
        return applies_throughout and not self._stops.would_match(text)

    def _delta_for(self, output: Output) -> Delta:
        delta = Delta(self._index, finish_reason=output.finish_reason)
        if output.token is not None:
            self._token_count += 1
            delta.token_ids.append(output.token)
            if output.score:
                piece_of = self._vocabulary.cached_piece
                entry = token_logprobs(output.token, output.score, self._text_length, piece_of)
                delta.logprobs.append(entry)

        self._decode(output.token, delta)
        self._text_length += len(delta.text)
        if self._stops:
            self._apply_stop_strings(self._stops, delta)
        if delta.calls:
            self._has_called_tool = True
        if self._has_called_tool and delta.finish_reason == "stop":
            delta.finish_reason = "tool_calls"
        if not self.started:
            self.started = True
            delta.text = self.echo.text + delta.text
            delta.cached_tokens = self.sequence.cached_tokens or 0
        return delta

    def _decode(self, token: int | None, delta: Delta) -> None:
        """Adds the token's reasoning, text and tool calls, before stop strings apply."""
        if delta.finish_reason == "stop":
            delta.stopped_by = token
            if not self._keep_stop:
                token = None  # The stop token is left out of the text.
        if self._parser:
            _parse(self._parser, token, delta)
            return
        if token is not None:
            delta.text = self._detokenizer.add(token)
        if delta.finish_reason:
            delta.text += self._detokenizer.finish()

    def _apply_stop_strings(self, stops: StopMatcher, delta: Delta) -> None:
        """Ends the choice at a stop string, and holds back text that could be the start of one.

        Stop strings apply only to the text, never to reasoning or to a tool call.
        """
        if self._token_count >= self.sequence.params.min_tokens:
            delta.text = stops.add(delta.text)
        if stops.matched:
            delta.finish_reason = "stop"
            delta.stopped_by = stops.matched
            delta.calls = []
            if self._keep_stop:
                delta.text += stops.matched
        elif delta.finish_reason or delta.calls:
            delta.text += stops.finish()


def _parse(parser: ReplyParser, token: int | None, delta: Delta) -> None:
    """Feeds a token to a structured reply's parser, which writes what it finds into `delta`."""
    if token is not None:
        parser.add(token, delta)
    if parser.ended:
        delta.finish_reason = "stop"
    if delta.finish_reason:
        parser.finish(delta, cut_short=delta.finish_reason == "length")
    parser.sets.drop_repeats(delta)
