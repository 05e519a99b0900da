"""Works out from a model's templates how the model writes reasoning and tool calls.

Sample turns are rendered through the chat template, and a format counts only if it reads the
template's calls back. A tokenizer's response template fills in what the chat template leaves open.
"""

import contextlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from deployments.model.output.formats import Delimiters, ToolCallFormat
from deployments.model.output.harmony import HARMONY, HARMONY_TURN
from deployments.model.output.known_formats import (
    FORMATS_BY_TEMPLATE_MARKERS,
    FORMATS_BY_TOKEN,
    GENERIC,
    NAMED_FORMATS,
    REASONING_TAGS,
)
from deployments.model.output.learning.calls import CallLearner
from deployments.model.output.learning.check import reads_back
from deployments.model.output.learning.probes import VALUE, MessageShape, Probes, Render
from deployments.model.output.learning.texts import Splitter, UnlearnableError
from deployments.model.output.learning.turns import ONE_CALL, Turns, find_reasoning_field
from deployments.model.output.markup import Markup
from deployments.model.output.response_templates import with_response_template

logger = logging.getLogger(__name__)


def detect_markup(
    render: Render,
    source: str,
    added_tokens: Collection[str],
    *,
    lists_tools: bool,
    response_template: Any,
) -> Markup:
    """`source` is the chat template's text, and `lists_tools` says whether it shows the tools."""
    splitter = Splitter(added_tokens)
    known_tags = _reasoning_tags_in(source)
    plain_shape = find_reasoning_field(render)
    writes_calls = False
    for shape in _shapes_of_calls(plain_shape):
        probes = Probes(render, shape)
        if VALUE not in probes.turn(calls=ONE_CALL):
            continue
        writes_calls = True
        turns = Turns(probes, splitter, known_tags)
        if call_format := _format_that_reads_back(CallLearner(probes, turns, splitter)):
            turn = HARMONY_TURN if call_format is HARMONY else turns.format
            learned = Markup(call_format, turn, shape)
            if turn.reasoning_tags:
                return learned
            return with_response_template(learned, response_template, for_calls=False)

    call_format = GENERIC
    if lists_tools and not writes_calls:
        call_format = _format_by_markers(source, added_tokens)
    turn = Turns(Probes(render, plain_shape), splitter, known_tags).format
    guess = Markup(call_format, turn, plain_shape)
    markup = with_response_template(guess, response_template, for_calls=lists_tools)
    if markup.call_format is GENERIC and (writes_calls or lists_tools):
        logger.warning(
            "The chat template knows tools, but no syntax of calls could be learned from it. "
            "The model gets Rayloom's own tool prompt, and the tool_format generic."
        )
    return markup


def _shapes_of_calls(shape: MessageShape) -> list[MessageShape]:
    """The ways in which templates want their calls, the most usual first."""
    return [
        replace(shape, arguments_as_text=as_text, named_ids=named_ids)
        for named_ids in (False, True)
        for as_text in (False, True)
    ]


def _format_that_reads_back(learner: CallLearner) -> ToolCallFormat | None:
    return next((each for each in _candidates(learner) if reads_back(each, learner.written)), None)


def _candidates(learner: CallLearner) -> Iterator[ToolCallFormat]:
    yield from NAMED_FORMATS
    yield HARMONY
    for learn in (learner.json_format, learner.key_value_format):
        with contextlib.suppress(UnlearnableError):
            yield learn()


def _format_by_markers(source: str, added_tokens: Collection[str]) -> ToolCallFormat:
    """For a template that leaves it to the client to write earlier calls into the messages."""
    for markers, call_format in FORMATS_BY_TEMPLATE_MARKERS.items():
        if all(marker in source for marker in markers):
            return call_format
    for token, call_format in FORMATS_BY_TOKEN.items():
        if token in added_tokens:
            return call_format
    return GENERIC


def _reasoning_tags_in(source: str) -> Delimiters | None:
    for tags in REASONING_TAGS:
        if tags.open.strip() in source or tags.close in source:
            return tags
    return None
