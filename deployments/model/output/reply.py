"""Reads a reply that has structure (thinking, tool calls or a constraint) and steers it as it is written."""

import math
from dataclasses import dataclass, replace

from llguidance import LLMatcher

from deployments.contracts.events import Delta
from deployments.contracts.requests import Chat, Constraint, Prompt, Tool
from deployments.model.output.grammar.compiler import Compiler
from deployments.model.output.grammar.state import GrammarState
from deployments.model.output.markup.answer import Answer
from deployments.model.output.markup.detect import Markup
from deployments.model.output.markup.own_template import OwnTemplate
from deployments.model.output.markup.syntax import GENERIC, THINK_TAGS
from deployments.model.output.markup.thinking import Opening, Stage, Thinking
from deployments.model.tokens.vocabulary import ByteDecoder, Vocabulary

_PROMPT_END_TOKENS = 64
_NO_CHAT = Chat([])


@dataclass(frozen=True)
class Structure:
    """What one prompt's replies look like."""

    chat: Chat
    markup: Markup
    prompt_end: str
    constraint: Constraint | None
    tools: list[Tool]
    """Those that may be called, with the schemas that the grammar holds them to."""
    grammar: LLMatcher | None = None
    leading_space: bool = False

    @property
    def forced(self) -> bool:
        """Whether the whole answer is held to the grammar, and not only a call once it opens."""
        return self.constraint is not None or (
            self.chat.tool_choice.mode == "required" and bool(self.chat.tools)
        )

    @property
    def first_stage(self) -> Stage:
        if (tags := self.markup.think) is None:
            return "answer"
        if self.chat.continue_final_message:
            begun = self.chat.messages[-1]["content"]
            return "thinking" if begun.rfind(tags.open) > begun.rfind(tags.close) else "answer"
        end = self.prompt_end.rstrip()
        return (
            "thinking"
            if end.endswith(tags.open.rstrip())
            else "answer"
            if end.endswith(tags.close)
            else "undecided"
        )


class Replies:
    """What the replies of one model share."""

    def __init__(
        self, vocabulary: Vocabulary, markup: Markup, size: int, end_ids: frozenset[int]
    ) -> None:
        self.vocabulary = vocabulary
        self.markup = markup
        own = markup.own_template
        patterns = [
            r.pattern
            for f in (own.fields.values() if own else ())
            for r in (f.open_re, f.close_re)
            if r
        ]
        always = repr(
            [markup.think, [f.content_args for f in own.fields.values()] if own else None]
        )
        always += "".join(patterns).replace("\\", "")
        special = {
            token: text for token, text in vocabulary.special.items() if token not in end_ids
        }
        self.thinking_ids = {token for token, text in special.items() if text in always}
        self.markup_ids = self.thinking_ids | {
            token for token, text in special.items() if text in markup.calls.markup
        }
        self.compiler = Compiler(vocabulary, markup.calls, size, end_ids, self.markup_ids)

    def structure(
        self,
        prompt: Prompt,
        token_ids: list[int],
        constraint: Constraint | None,
        opens_thinking: bool = False,
    ) -> Structure | None:
        """None for a reply that is only free text."""
        chat, markup = (
            (prompt, self.markup) if isinstance(prompt, Chat) else (_NO_CHAT, Markup(GENERIC))
        )
        if opens_thinking := opens_thinking and chat is prompt:
            markup = replace(markup, think=markup.think or THINK_TAGS[0])
        if not (constraint or chat.tools or markup.think or markup.own_template):
            return None
        tools, choice = chat.callable_tools, chat.tool_choice
        if tools and choice.mode == "required":
            constraint = None
        prompt_end = self.vocabulary.decode(token_ids[-_PROMPT_END_TOKENS:])
        if opens_thinking and markup.think:
            prompt_end += markup.think.open
        structure = Structure(chat, markup, prompt_end, constraint, tools)
        if not constraint and not tools:
            return structure
        # A SentencePiece model starts its reply with a space, which is no part of the text.
        unambiguous = constraint is None or not _may_start_with_space(constraint)
        may_think = markup.think or markup.own_template
        space = (
            unambiguous
            and not may_think
            and not self.vocabulary.byte_level
            and chat.add_generation_prompt
            and chat is prompt
        )
        grammar, tools = self.compiler.matcher(constraint, tools, choice.parallel, space)
        return replace(structure, grammar=grammar, tools=tools, leading_space=space)


def _may_start_with_space(constraint: Constraint) -> bool:
    if constraint.kind == "choice":
        return any(option.startswith(" ") for option in constraint.value)
    return constraint.kind != "json_schema"


class Reply:
    """Its state depends on the tokens alone."""

    def __init__(self, replies: Replies, structure: Structure, continues_prompt: bool) -> None:
        chat, markup, forced = structure.chat, structure.markup, structure.forced
        self._replies, self._forced, self._think = replies, forced, markup.think
        self._tokens = self._reasoning_tokens = 0
        tools = structure.tools
        shown = replies.markup_ids if chat.tools or forced else replies.thinking_ids
        self._decoder = ByteDecoder(
            replies.vocabulary, shown, structure.leading_space if forced else not continues_prompt
        )
        self._opening: Opening = Thinking(
            markup.think,
            structure.first_stage,
            tuple(markup.calls.openings) if tools and not markup.calls.only_at_start else (),
        )
        # Calls are looked for even if none is allowed, to keep their markup out of the text.
        syntax = (
            markup.calls
            if tools or (chat.tools and not forced and not markup.calls.only_at_start)
            else None
        )
        if markup.own_template:
            most_calls = math.inf if chat.tool_choice.parallel else 1
            self._opening = OwnTemplate(
                markup.own_template, structure.prompt_end, tools, most_calls, forced
            )
            syntax = syntax if forced or syntax is GENERIC else None
        strays = (*(markup.think or ()), *(syntax.closers if syntax else ()))
        self._answer = Answer(syntax, tools, strays, constrained=forced)
        param = structure.constraint.param if structure.constraint else "tools"
        self._grammar = (
            GrammarState(replies.compiler, structure.grammar, param) if structure.grammar else None
        )
        self._ends_banned: bytes | None = None
        if self._grammar and forced and self._opening.stage in ("undecided", "answer"):
            may_think = self._think and self._opening.stage == "undecided"
            self._grammar.engage(
                replies.vocabulary.encode(self._think.open) if self._think and may_think else ()
            )
        self.ended = False
        """Set when nothing more may be written."""

    def add(self, token: int, delta: Delta) -> None:
        grammar, thought = self._grammar, self._opening.stage == "thinking"
        if (
            grammar and grammar.engaged and token in self._replies.compiler.end_ids
        ):  # even under ignore_eos
            self.ended = True
        elif grammar and grammar.engaged:
            grammar.advance(token)
            self._read(self._decoder.add(token), delta)
            if self._opening.stage == "thinking":
                grammar.release()
        elif grammar or self._answer.watches_for_calls:
            self._read_until_grammar(self._decoder.add(token), delta)
        else:
            self._read(self._decoder.add(token), delta)
        self.ended |= grammar is not None and grammar.complete
        self._tokens += 1
        if thought or self._opening.stage == "thinking":
            delta.reasoning_tokens, self._reasoning_tokens = (
                self._tokens - self._reasoning_tokens,
                self._tokens,
            )

    def finish(self, delta: Delta, cut_short: bool) -> None:
        self._answer.feed(self._opening.finish(delta, cut_short), delta)
        self._answer.finish(delta, cut_short)

    def mask(self) -> bytes | None:
        grammar = self._grammar
        if grammar and grammar.engaged:
            return grammar.mask()
        if grammar and self._forced:  # the thinking must not be all there is
            self._ends_banned = self._ends_banned or grammar.mask_without(
                self._replies.compiler.end_ids
            )
            return self._ends_banned
        return None

    def _read(self, text: str, delta: Delta) -> None:
        self._answer.feed(self._opening.feed(text, delta), delta)

    def _read_until_grammar(self, text: str, delta: Delta) -> None:
        """A token can run past the place where the grammar starts. That part is kept only if it is allowed."""
        grammar = self._grammar
        for read, character in enumerate(text, 1):
            self._read(character, delta)
            trigger, rest = self._answer.trigger, text[read:]
            if trigger is None and not (self._forced and self._opening.stage == "answer"):
                continue
            if grammar is None:
                self.ended = True
                return
            self._decoder.drop_unfinished_character()
            grammar.engage(() if trigger or rest else self._replies.vocabulary.encode("\n\n"))
            grammar.catch_up(trigger or "")
            if grammar.catch_up(rest):
                self._read(rest, delta)
            return
