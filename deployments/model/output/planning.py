"""Decides, once for each prompt, which parsers and which grammar the prompt's replies need."""

import re
from dataclasses import dataclass, replace

from llguidance import LLMatcher

from deployments.contracts.requests import Chat, Constraint, Prompt, Tool
from deployments.model.output.grammar.compiler import GrammarCompiler
from deployments.model.output.known_formats import GENERIC, REASONING_TAGS
from deployments.model.output.markup import Markup
from deployments.model.output.parsers.reasoning import Stage
from deployments.model.output.patterns import MARKER
from deployments.model.output.prefill import after_prefill
from deployments.model.tokens.vocabulary import Vocabulary

# This many tokens cover the header with which a chat template opens the assistant's turn.
_PROMPT_END_TOKENS = 64


@dataclass(frozen=True)
class ReplyPlan:
    """How to parse and constrain the replies to one prompt. All `n` choices share the plan."""

    chat: Chat
    """The prompt, or an empty chat if the prompt is plain text or token ids."""
    markup: Markup
    prompt_end: str
    """The prompt's last text, which shows whether the chat template has opened the reasoning."""
    constraint: Constraint | None
    tools: list[Tool]
    """The tools that may be called, with the schemas that the grammar enforces."""
    grammar: LLMatcher | None = None
    cached_grammar: LLMatcher | None = None
    """The grammar as the compiler keeps it, before any prefill."""
    leading_space: bool = False
    """Whether the grammar allows a space before the answer, which is not shown to the client."""
    thinking_budget: int | None = None
    prefill: str = ""
    """What the client has written of the constrained text. The grammar starts after it."""

    @property
    def uses_masks(self) -> bool:
        """Whether some tokens may be ruled out, at any point of the reply."""
        return self.grammar is not None or self.thinking_budget is not None

    @property
    def constrained(self) -> bool:
        """Whether the grammar governs the whole answer, and not just tool calls once they begin."""
        call_is_required = self.chat.tool_choice.mode == "required" and bool(self.chat.tools)
        return self.constraint is not None or call_is_required

    @property
    def first_stage(self) -> Stage:
        """Whether the reply starts inside the reasoning, after it, or is free to open it."""
        tags = self.markup.turn.reasoning_tags
        if tags is None:
            return "answer"
        if self.chat.continue_final_message:
            so_far = self.chat.messages[-1]["content"]
            reasoning_is_open = so_far.rfind(tags.open) > so_far.rfind(tags.close)
            return "reasoning" if reasoning_is_open else "answer"
        prompt_end = self.prompt_end.rstrip()
        if prompt_end.endswith(tags.open.rstrip()):
            return "reasoning"
        # A closer of several markers, as gpt-oss has, also starts every turn.
        if prompt_end.endswith(tags.close) and re.fullmatch(MARKER, tags.close):
            return "answer"
        return "undecided"

    @property
    def answer_so_far(self) -> str:
        """What the client has written of the answer, if the reply continues the last message."""
        if not self.chat.continue_final_message or self.first_stage != "answer":
            return ""
        begun: str = self.chat.messages[-1]["content"]
        if tags := self.markup.turn.reasoning_tags:
            begun = begun.rpartition(tags.close)[2]
        # Some templates cut the whitespace off a message's end.
        return begun if self.prompt_end[-1:].isspace() else begun.rstrip()


class ReplyPlanner:
    """Makes the `ReplyPlan`s of one model, and holds what all of that model's replies share."""

    def __init__(
        self, vocabulary: Vocabulary, markup: Markup, vocab_size: int, end_ids: frozenset[int]
    ) -> None:
        self.vocabulary = vocabulary
        self.vocab_size = vocab_size
        end_tokens = [vocabulary.special[token] for token in end_ids & vocabulary.special.keys()]
        call_format = markup.call_format.stopping_at(end_tokens)
        self.markup = replace(markup, call_format=call_format)

        def special_tokens_in(markup_text: str) -> set[int]:
            found = {token for token, text in vocabulary.special.items() if text in markup_text}
            return found - end_ids

        self.reasoning_ids = special_tokens_in(_reasoning_parser_markup(markup))
        """The special tokens that are decoded for the reasoning parser. Others are skipped."""
        self.markup_ids = self.reasoning_ids | special_tokens_in(markup.call_format.all_text)
        """The special tokens that are decoded in a reply that has tools or a constraint."""
        self.compiler = GrammarCompiler(
            vocabulary, call_format, vocab_size, end_ids, self.markup_ids, markup.turn.answer_opener
        )

    def plan(
        self,
        prompt: Prompt,
        token_ids: list[int],
        constraint: Constraint | None,
        opens_thinking: bool = False,
        thinking_budget: int | None = None,
    ) -> ReplyPlan | None:
        """Returns None if the reply is free text, which needs neither parser nor grammar.

        `opens_thinking` says that chat replies start inside the reasoning, although the chat
        template does not show that.
        """
        if isinstance(prompt, Chat):
            chat = prompt
            markup = self.markup
        else:
            chat = Chat([], add_generation_prompt=False)
            markup = Markup(GENERIC)
            opens_thinking = False
        implied_tag = ""
        if opens_thinking:
            tags = markup.turn.reasoning_tags or REASONING_TAGS[0]
            markup = replace(markup, turn=replace(markup.turn, reasoning_tags=tags))
            implied_tag = tags.open
        may_reason = bool(markup.turn.reasoning_tags or markup.response_template)
        if not (constraint or chat.tools or may_reason or markup.turn.dropped_markers):
            return None

        tools = chat.callable_tools
        if tools and chat.tool_choice.mode == "required":
            constraint = None
        constraint = self.compiler.rewritten(constraint)
        prompt_end = self.vocabulary.decode(token_ids[-_PROMPT_END_TOKENS:]) + implied_tag
        plan = ReplyPlan(chat, markup, prompt_end, constraint, tools)
        if plan.first_stage != "answer" or markup.response_template:
            plan = replace(plan, thinking_budget=thinking_budget)
        if not constraint and not tools:
            return plan

        # A SentencePiece model starts a message with a space that is not part of the text.
        leading_space = (
            not self.vocabulary.byte_level
            and chat.add_generation_prompt
            and not may_reason
            and not _may_start_with_space(constraint)
        )
        grammar, tools = self.compiler.compile(
            constraint, tools, parallel=chat.tool_choice.parallel, leading_space=leading_space
        )
        plan = replace(plan, cached_grammar=grammar)
        if constraint and plan.answer_so_far:
            tokenizer = self.compiler.tokenizer
            grammar, prefill = after_prefill(grammar, tokenizer, constraint, plan.answer_so_far)
            plan = replace(plan, prefill=prefill)
        return replace(plan, grammar=grammar, tools=tools, leading_space=leading_space)


def _reasoning_parser_markup(markup: Markup) -> str:
    """All the markers that are looked for in a reply without tools, in one string."""
    texts = list(markup.turn.dropped_markers)
    if markup.response_template:
        for field in markup.response_template.fields.values():
            texts.append(repr(field.content_args))
            for regex in (field.open_re, field.close_re):
                if regex:
                    texts.append(regex.pattern.replace("\\", ""))
    return "".join(texts)


def _may_start_with_space(constraint: Constraint | None) -> bool:
    """Whether a space at the start of the answer could be one that the constraint asks for."""
    if constraint is None or constraint.kind == "json_schema":
        return False
    if constraint.kind == "choice":
        return any(option.startswith(" ") for option in constraint.value)
    return True
