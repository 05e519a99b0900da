"""Reads a tokenizer's response template, which tells transformers how to parse replies."""

import logging
from dataclasses import replace
from typing import Any

from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.response_templates import (
    ResponseTemplate,
    load_response_template,
)

from deployments.model.output.formats import Delimiters, NamedCall, ToolCallFormat
from deployments.model.output.known_formats import (
    BARE_JSON,
    NAMED_FORMATS,
    REASONING_TAGS,
    json_list_format,
    json_object_format,
)
from deployments.model.output.markup import Markup
from deployments.model.output.parsers.response_template import REASONING_FIELDS, parsed_calls

logger = logging.getLogger(__name__)

_SAMPLE_REASONING = "hm"
_SAMPLE_CALLS: list[NamedCall] = [("first", {"text": "a b"}), ("second", {"one": "c", "two": "d"})]


def with_response_template(guess: Markup, source: Any, *, for_calls: bool) -> Markup:
    """Corrects a guess at the reasoning tags and, `for_calls`, at the format of calls."""
    if not source:
        return guess
    try:
        return _corrected(guess, load_response_template(source), for_calls)
    except ValueError as error:
        logger.warning("The model's response template is ignored: %s", error)
        return guess


def _corrected(guess: Markup, template: ResponseTemplate, for_calls: bool) -> Markup:
    """Prefers Rayloom's own formats wherever the response template agrees with them.

    Only their calls can be constrained and streamed.
    """
    reasoning_tags = guess.turn.reasoning_tags
    call_format = guess.call_format
    # Text outside any markers has to be the content, unless the chat template showed its markers.
    own_parsers_suffice = template.implicit == "content" or bool(guess.turn.answer_opener)

    reasoning_fields = [name for name in REASONING_FIELDS if name in template.fields]
    if reasoning_fields:
        reasoning_tags = _agreeing_reasoning_tags(template, reasoning_fields[0])
        if reasoning_tags is None:
            own_parsers_suffice = False

    if "tool_calls" in template.fields and for_calls:
        agreeing = _agreeing_call_format(template, guess.call_format)
        if agreeing and own_parsers_suffice:
            call_format = agreeing
        else:
            call_format = BARE_JSON
            own_parsers_suffice = False

    return replace(
        guess,
        call_format=call_format,
        turn=replace(guess.turn, reasoning_tags=reasoning_tags),
        response_template=None if own_parsers_suffice else template,
    )


def _agreeing_reasoning_tags(template: ResponseTemplate, field: str) -> Delimiters | None:
    """Finds tags between which the response template reads a sample as reasoning."""
    for tags in [*_delimiters_of(template, field), *REASONING_TAGS]:
        if _parse(template, tags.wrap(_SAMPLE_REASONING)).get(field) == _SAMPLE_REASONING:
            return tags
    return None


def _agreeing_call_format(
    template: ResponseTemplate, guess: ToolCallFormat
) -> ToolCallFormat | None:
    """Finds a format in which the response template reads sample calls correctly."""
    candidates = [guess, *NAMED_FORMATS]
    for markers in _delimiters_of(template, "tool_calls"):
        candidates.append(json_object_format(markers, "response_template"))
        candidates.append(json_list_format(markers, "response_template"))
    for candidate in candidates:
        message = _parse(template, candidate.write(_SAMPLE_CALLS))
        if parsed_calls(message.get("tool_calls")) == _SAMPLE_CALLS:
            return candidate
    return None


def _delimiters_of(template: ResponseTemplate, field_name: str) -> list[Delimiters]:
    """Every pair of fixed texts that can open and close a field of the response template."""
    field = template.fields[field_name]
    return [
        Delimiters(opener, closer)
        for opener in field.open_literals or ()
        for closer in field.close_literals or ()
    ]


def _parse(template: ResponseTemplate, reply: str) -> dict[str, Any]:
    """Returns the fields that the response template finds in a reply, or none if it fails."""
    try:
        return parse_response(reply, template, prefix="")
    except (ValueError, KeyError):
        return {}
