"""Decides, once for each prompt, which parsers and which grammar the prompt's replies need."""

from dataclasses import dataclass, replace

from llguidance import LLMatcher

from deployments.contracts.requests import Chat, Constraint, Prompt, Tool
from deployments.model.output.detect import Markup
from deployments.model.output.formats import GENERIC, REASONING_TAGS
from deployments.model.output.grammar.compiler import GrammarCompiler
from deployments.model.output.parsers.reasoning import Stage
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
    leading_space: bool = False
    """Whether the grammar allows a space before the answer, which is not shown to the client."""

    @property
    def constrained(self) -> bool:
        """Whether the grammar governs the whole answer, and not just tool calls once they begin."""
        call_is_required = self.chat.tool_choice.mode == "required" and bool(self.chat.tools)
        return self.constraint is not None or call_is_required

    @property
    def first_stage(self) -> Stage:
        """Whether the reply starts inside the reasoning, after it, or is free to open it."""
        tags = self.markup.reasoning_tags
        if tags is None:
            return "answer"
        if self.chat.continue_final_message:
            so_far = self.chat.messages[-1]["content"]
            reasoning_is_open = so_far.rfind(tags.open) > so_far.rfind(tags.close)
            return "reasoning" if reasoning_is_open else "answer"
        prompt_end = self.prompt_end.rstrip()
        if prompt_end.endswith(tags.open.rstrip()):
            return "reasoning"
        if prompt_end.endswith(tags.close):
            return "answer"
        return "undecided"


class ReplyPlanner:
    """Makes the `ReplyPlan`s of one model, and holds what all of that model's replies share."""

    def __init__(
        self, vocabulary: Vocabulary, markup: Markup, vocab_size: int, end_ids: frozenset[int]
    ) -> None:
        self.vocabulary = vocabulary
        self.markup = markup

        def special_tokens_in(markup_text: str) -> set[int]:
            found = {token for token, text in vocabulary.special.items() if text in markup_text}
            return found - end_ids

        self.reasoning_ids = special_tokens_in(_reasoning_parser_markup(markup))
        """The special tokens that are decoded for the reasoning parser. Others are skipped."""
        self.markup_ids = self.reasoning_ids | special_tokens_in(markup.call_format.all_text)
        """The special tokens that are decoded in a reply that has tools or a constraint."""
        self.compiler = GrammarCompiler(
            vocabulary, markup.call_format, vocab_size, end_ids, self.markup_ids
        )

    def plan(
        self,
        prompt: Prompt,
        token_ids: list[int],
        constraint: Constraint | None,
        opens_thinking: bool = False,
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
            tags = markup.reasoning_tags or REASONING_TAGS[0]
            markup = replace(markup, reasoning_tags=tags)
            implied_tag = tags.open
        may_reason = bool(markup.reasoning_tags or markup.response_template)
        if not (constraint or chat.tools or may_reason):
            return None

        tools = chat.callable_tools
        if tools and chat.tool_choice.mode == "required":
            constraint = None
        constraint = self.compiler.rewritten(constraint)
        prompt_end = self.vocabulary.decode(token_ids[-_PROMPT_END_TOKENS:]) + implied_tag
        plan = ReplyPlan(chat, markup, prompt_end, constraint, tools)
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
        return replace(plan, grammar=grammar, tools=tools, leading_space=leading_space)


def _reasoning_parser_markup(markup: Markup) -> str:
    """All the markers that the model's reasoning parser looks for, in one string."""
    texts = [repr(markup.reasoning_tags and tuple(markup.reasoning_tags))]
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
