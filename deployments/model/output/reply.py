"""Parses one reply as it is generated, and says which tokens its grammar allows next."""

from functools import partial

from deployments.contracts.events import Delta
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.grammar.state import GrammarState
from deployments.model.output.known_formats import GENERIC
from deployments.model.output.masks import mask_of_only, mask_without
from deployments.model.output.parsers.answer import AnswerParser
from deployments.model.output.parsers.reasoning import ReasoningParser, ReasoningTagParser
from deployments.model.output.parsers.response_template import ResponseTemplateParser
from deployments.model.output.planning import ReplyPlan, ReplyPlanner
from deployments.model.output.sets import ReplySets
from deployments.model.output.thinking_budget import ThinkingBudget
from deployments.model.tokens.vocabulary import ByteDecoder


class ReplyParser:
    """Turns one choice's tokens into reasoning, content and tool calls.

    Only a budget limits the reasoning. The grammar becomes active where the answer begins if the
    request has a constraint or requires a call, and otherwise where a tool call begins.

    The parser's state depends on the tokens alone, so another replica can restore it from them.
    """

    def __init__(self, planner: ReplyPlanner, plan: ReplyPlan, continues_prompt: bool) -> None:
        self.ended = False
        """Whether the reply has to stop here, because nothing more is allowed."""
        self._vocabulary = planner.vocabulary
        self._vocab_size = planner.vocab_size
        self._end_ids = planner.compiler.end_ids
        self._constrained = plan.constrained
        self._uncounted_tokens = 0
        self._mask_without_end: bytes | None = None
        self._decoder = _decoder_for(planner, plan, continues_prompt)
        self._reasoning = _reasoning_parser_for(plan)
        self._answer = _answer_parser_for(plan)
        self.sets = ReplySets(plan.constraint, plan.tools)
        self.sets.continue_after(plan.prefill)
        self._budget: ThinkingBudget | None = None
        if plan.thinking_budget is not None:
            self._budget = ThinkingBudget(
                plan.thinking_budget,
                self._reasoning,
                self._vocabulary,
                plan.markup.turn.answer_opener,
            )
        self._grammar: GrammarState | None = None
        if plan.grammar and plan.cached_grammar:
            param = plan.constraint.param if plan.constraint else "tools"
            forget = partial(planner.compiler.forget, plan.cached_grammar)
            self._grammar = GrammarState(planner.compiler.tokenizer, plan.grammar, param, forget)
            if plan.constrained:
                self._constrain_first_token(self._grammar, plan)

    def _constrain_first_token(self, grammar: GrammarState, plan: ReplyPlan) -> None:
        """Activates the grammar if the answer can begin at once, leaving a way into reasoning."""
        turn = plan.markup.turn
        stage = self._reasoning.stage
        if stage == "undecided" and turn.reasoning_tags:
            opening = turn.before_reasoning + turn.reasoning_tags.open
            grammar.activate(optional_prefix=self._vocabulary.encode(opening))
        elif stage in ("undecided", "answer"):
            grammar.activate()

    def add(self, token: int, delta: Delta) -> None:
        """Parses the next token, and adds whatever it completes to the delta."""
        grammar = self._grammar
        was_reasoning = self._reasoning.stage == "reasoning"
        if self._forced_token is not None and self._vocabulary.piece(token)[:1].isascii():
            # The budget may have run out in the middle of a character.
            self._decoder.drop_unfinished_character()
        if grammar and grammar.active:
            self._add_under_grammar(grammar, token, delta)
        elif grammar or self._answer.looks_for_calls:
            self._parse_until_grammar_starts(self._decoder.add(token), delta)
        else:
            self.parse_text(self._decoder.add(token), delta)
        if grammar and grammar.complete:
            self.ended = True
        if self._budget:
            self._budget.count_token(was_reasoning)

        # The tokens of an opening tag count as reasoning too, once the whole tag has been seen.
        self._uncounted_tokens += 1
        if was_reasoning or self._reasoning.stage == "reasoning":
            delta.reasoning_tokens = self._uncounted_tokens
            self._uncounted_tokens = 0

    def parse_text(self, text: str, delta: Delta) -> None:
        """Passes decoded text through both parsers, without consulting the grammar."""
        answer_text = self._reasoning.feed(text, delta)
        self._answer.feed(answer_text, delta)

    def finish(self, delta: Delta, cut_short: bool) -> None:
        """Adds the text that the parsers held back. `cut_short` means a length limit was hit."""
        answer_text = self._reasoning.finish(delta, cut_short)
        self._answer.feed(answer_text, delta)
        self._answer.finish(delta, cut_short)

    def mask(self) -> bytes | None:
        """A bit for each token that may come next, or None if every token may."""
        if self._forced_token is not None:
            return mask_of_only(self._forced_token, self._vocab_size)
        if self._grammar is None:
            return None
        if self._grammar.active:
            return self._grammar.mask()
        if not self._constrained:
            return None
        # The request was promised an answer, so the model may not stop during its reasoning.
        if self._mask_without_end is None:
            self._mask_without_end = mask_without(self._end_ids, self._vocab_size)
        return self._mask_without_end

    @property
    def _forced_token(self) -> int | None:
        return self._budget.forced_token if self._budget else None

    def _add_under_grammar(self, grammar: GrammarState, token: int, delta: Delta) -> None:
        if token in self._end_ids:
            # A grammar allows nothing after an end token, even if the request sets ignore_eos.
            self.ended = True
            return
        grammar.advance(token)
        self.parse_text(self._decoder.add(token), delta)
        if self._reasoning.stage == "reasoning":
            grammar.deactivate()

    def _parse_until_grammar_starts(self, text: str, delta: Delta) -> None:
        """Parses a token's text by characters, because the grammar can start inside a token."""
        for index, character in enumerate(text):
            # The parsers may release text that they held back, and a call may begin within that.
            answer_text = self._reasoning.feed(character, delta)
            after_call_start = self._answer.feed_until_calls(answer_text, delta)
            call_began = self._answer.call_start is not None
            constrained_answer_began = self._constrained and self._reasoning.stage == "answer"
            if call_began or constrained_answer_began:
                self._start_grammar(after_call_start + text[index + 1 :], delta)
                return

    def _start_grammar(self, rest_of_token: str, delta: Delta) -> None:
        """Activates the grammar. The rest of the current token is kept if the grammar allows it."""
        grammar = self._grammar
        if grammar is None:
            # The model has begun a call although the request allows none.
            self.ended = True
            return
        self._decoder.drop_unfinished_character()
        call_start = self._answer.call_start or ""
        if call_start or rest_of_token:
            grammar.activate()
        else:
            # Models are trained to leave a blank line between the reasoning and the answer.
            grammar.activate(optional_prefix=self._vocabulary.encode("\n\n"))
        grammar.accept_text(call_start)
        if grammar.accept_text(rest_of_token):
            self.parse_text(rest_of_token, delta)


def _decoder_for(planner: ReplyPlanner, plan: ReplyPlan, continues_prompt: bool) -> ByteDecoder:
    if plan.constrained:
        return ByteDecoder(planner.vocabulary, planner.markup_ids, plan.leading_space)
    shown_special = planner.markup_ids if plan.chat.tools else planner.reasoning_ids
    return ByteDecoder(planner.vocabulary, shown_special, strip_first_space=not continues_prompt)


def _reasoning_parser_for(plan: ReplyPlan) -> ReasoningParser:
    markup = plan.markup
    if markup.response_template:
        return ResponseTemplateParser(
            markup.response_template,
            plan.prompt_end,
            plan.tools,
            parallel_calls=plan.chat.tool_choice.parallel,
            constrained=plan.constrained,
        )
    call_triggers = tuple(markup.call_format.triggers) if plan.tools else ()
    # A grammar takes over where the first block of reasoning ends.
    repeats = markup.turn.reasoning_repeats and not plan.constrained
    return ReasoningTagParser(markup.turn.reasoning_tags, plan.first_stage, call_triggers, repeats)


def _answer_parser_for(plan: ReplyPlan) -> AnswerParser:
    call_format = _call_format_to_look_for(plan)
    return AnswerParser(call_format, plan.tools, plan.markup.turn, constrained=plan.constrained)


def _call_format_to_look_for(plan: ReplyPlan) -> ToolCallFormat | None:
    call_format = plan.markup.call_format
    if plan.markup.response_template and not plan.constrained and call_format is not GENERIC:
        # The response template's parser finds these calls itself.
        return None
    if plan.tools:
        return call_format
    # Under `tool_choice: none` a model may still begin a call, whose markup is not content.
    if plan.chat.tools and not plan.constrained and call_format.triggers:
        return call_format
    return None
