"""Finds the markup of an assistant's turn: around its reasoning and its answer, and at its end."""

from dataclasses import replace

from deployments.model.output.formats import NO_DELIMITERS, Delimiters, NamedCall, TurnFormat
from deployments.model.output.learning.probes import (
    FIRST_KEY,
    FIRST_NAME,
    REASONING,
    SECOND_NAME,
    TEXT,
    VALUE,
    MessageShape,
    Probes,
    Render,
)
from deployments.model.output.learning.texts import Splitter, cut, without_start

ONE_CALL: list[NamedCall] = [(FIRST_NAME, {FIRST_KEY: VALUE})]
TWO_CALLS: list[NamedCall] = [*ONE_CALL, (SECOND_NAME, {})]

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")


def find_reasoning_field(render: Render) -> MessageShape:
    """Tries the names that templates have for a message's reasoning."""
    for name in _REASONING_FIELDS:
        probes = Probes(render, MessageShape(name))
        if REASONING in probes.turn(TEXT, REASONING) + probes.turn("", REASONING, ONE_CALL):
            return replace(probes.shape, requires_reasoning=not probes.turn(TEXT))
    return MessageShape()


class Turns:
    """What a template's sample turns have in common, and so what `format` its turns have."""

    def __init__(self, probes: Probes, splitter: Splitter, known_tags: Delimiters | None) -> None:
        """`known_tags` are the reasoning tags to assume if the template writes no reasoning."""
        self._probes = probes
        self._splitter = splitter
        self._prompts = probes.prompts()
        self._with_text = probes.turn(TEXT)
        self._answered = probes.turn(TEXT, answered=True)
        self._with_call = probes.turn(calls=ONE_CALL)
        # Each of these is cut at its sample words, and is empty if the template leaves one out.
        self._reasoned_text = cut(probes.turn(TEXT, REASONING), REASONING, TEXT)
        self._reasoned_call = cut(probes.turn("", REASONING, ONE_CALL), REASONING, FIRST_NAME)
        self._two_calls = cut(probes.turn(calls=TWO_CALLS), VALUE, SECOND_NAME)
        self._text_and_call = cut(probes.turn(TEXT, calls=ONE_CALL), TEXT, FIRST_NAME)

        samples = [*self._prompts, self._with_text, self._answered, *self._reasoned_text[:1]]
        # With thinking off, some templates add a word to the question itself.
        samples = [each for each in samples if splitter.common_start(each, self._with_text)]
        self._header = splitter.common_start(*samples)
        """What stands between the question and the first thing that the model itself writes."""
        self._tags = self._reasoning_tags() or known_tags
        self._end = self._end_of_turn()
        self._end_of_calls = self._end_of_turn_with_calls()
        self._answer = self._around_answer()
        self.answer_closer = self._answer.close
        # After reasoning, a model may write only the last part of what opens its answer.
        other_markers = [self._answer.close, *splitter.markers(self._answer.open)[1:]]
        self.format = TurnFormat(
            reasoning_tags=self._tags,
            before_reasoning=self._whitespace_before_reasoning(),
            answer_opener=self._answer.open,
            other_markers=tuple(filter(None, other_markers)),
            end_markers=tuple(filter(splitter.first_marker, (self._end, self._end_of_calls))),
        )

    def answer_in(self, turn: str) -> str:
        """What a model would write of a rendered turn, without its empty reasoning and its end."""
        tags = self._tags or NO_DELIMITERS
        answer = without_start(turn.removeprefix(self._header), *tags, self._answer.open)
        for end in filter(None, (self._end, self._end_of_calls)):
            answer = answer.partition(end)[0]
        return answer.rstrip()

    @property
    def after_reasoning(self) -> list[str]:
        """What stands before a call's name if reasoning comes first, or nothing if that cannot."""
        if not self._reasoned_call or not self._tags:
            return []
        return [without_start(self._reasoned_call[1], self._tags.close, self._answer.open)]

    @property
    def after_answer(self) -> str:
        """The markup that follows a plain answer. No trigger of a call may be the start of it."""
        return self._with_text.partition(TEXT)[2].lstrip()

    def _reasoning_tags(self) -> Delimiters | None:
        reasoned = self._reasoned_text or self._reasoned_call
        if not reasoned:
            return None
        # Some templates open the reasoning only in the prompt, and some in every turn.
        openers = [
            reasoned[0].removeprefix(self._header).strip(),
            self._prompts[0].removeprefix(self._header).strip(),
            *self._splitter.markers(self._header)[-1:],
        ]
        closer = self._reasoning_closer(reasoned[1].strip())
        opener = next((each for each in openers if each and each != closer), "")
        return Delimiters(opener, closer) if opener and closer else None

    def _reasoning_closer(self, after_reasoning: str) -> str:
        """Tells what closes the reasoning from what opens the answer or the call after it."""
        first_marker = self._splitter.first_marker(after_reasoning)
        if first_marker.startswith(("</", "[/")) or not self._reasoned_text:
            return first_marker
        if not self._reasoned_call:
            return after_reasoning
        before_call = self._reasoned_call[1].lstrip()
        return self._splitter.common_start(after_reasoning, before_call).strip() or after_reasoning

    def _whitespace_before_reasoning(self) -> str:
        if not self._reasoned_text:
            return ""
        start = self._reasoned_text[0].removeprefix(self._prompts[0])
        is_opened_by_model = self._tags is not None and start.strip() == self._tags.open
        return start.removesuffix(start.lstrip()) if is_opened_by_model else ""

    def _end_of_turn(self) -> str:
        if not self.after_answer:
            # GLM's turns have no end of their own, so the next speaker's marker ends them.
            return self._splitter.first_marker(self._answered.partition(TEXT)[2])
        markers = self._splitter.markers(self.after_answer)
        if not markers:
            return self.after_answer.strip()
        candidates = list(filter(self._only_ends_turns, markers))
        # A marker between a text and its call would end a reply before the call.
        before_call = "".join(self._text_and_call[1:2])
        candidates = [each for each in candidates if each not in before_call] or candidates
        # A marker that never follows a call closes only the answer.
        shared = [each for each in candidates if each in self._with_call.partition(VALUE)[2]]
        return next(iter(shared + candidates), "")

    def _end_of_turn_with_calls(self) -> str:
        """Returns "" unless calls have an end of their own, such as Llama's `<|eom_id|>`."""
        after_call = self._with_call.partition(VALUE)[2].rstrip()
        if not after_call or not self._end or self._end in after_call:
            return ""
        if self.after_answer:
            marker = self._splitter.first_marker(self._splitter.pieces(after_call)[-1])
        else:
            answered = self._probes.turn(calls=ONE_CALL, answered=True).partition(VALUE)[2]
            marker = self._splitter.first_marker(answered.removeprefix(after_call))
        return marker if self._only_ends_turns(marker) else ""

    def _only_ends_turns(self, marker: str) -> bool:
        """False for a marker that also stands after the reasoning, or between two calls."""
        inner_texts = self._reasoned_text[1:2] + self._two_calls[1:2]
        thinking_on, thinking_off, _ = self._prompts
        # With thinking off, a prompt holds reasoning that is empty and closed.
        if thinking_on and thinking_off.count(marker) > thinking_on.count(marker):
            return False
        return not any(marker in text for text in inner_texts)

    def _around_answer(self) -> Delimiters:
        if TEXT not in self._with_text:
            return NO_DELIMITERS
        before = self._with_text.partition(TEXT)[0].removeprefix(self._header)
        opener = without_start(before, *(self._tags or ()))
        closer = self.after_answer.partition(self._end)[0] if self._end else self.after_answer
        # Plain words could also be part of an answer.
        markup = [each.strip() if self._splitter.markers(each) else "" for each in (opener, closer)]
        return Delimiters(*markup)
