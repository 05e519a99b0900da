"""Works out from a model's templates how the model writes reasoning and tool calls.

A chat template is searched for the markers of known formats. Some tokenizers also have a response
template, which tells transformers how to parse replies; that template has the last word.
"""

import logging
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.response_templates import (
    ResponseTemplate,
    load_response_template,
)

from deployments.model.output.formats import (
    BARE_JSON,
    FORMATS_BY_TEMPLATE_MARKERS,
    GENERIC,
    REASONING_TAGS,
    Delimiters,
    ToolCallFormat,
    json_list_format,
    json_object_format,
)
from deployments.model.output.parsers.response_template import REASONING_FIELDS, parsed_calls

logger = logging.getLogger(__name__)

_SAMPLE_REASONING = "hm"
_SAMPLE_CALLS = [("first", {"text": "a b"}), ("second", {"one": "c", "two": "d"})]


@dataclass(frozen=True)
class Markup:
    """The formats in which one model writes tool calls and reasoning."""

    call_format: ToolCallFormat
    reasoning_tags: Delimiters | None = None
    response_template: ResponseTemplate | None = None
    """Set only if none of Rayloom's formats describes the model's replies.

    transformers then parses them, and `call_format` is used when a request forces a tool call.
    """

    @property
    def tool_format(self) -> str:
        """The name of the tool-call format, as /admin/models shows it."""
        if self.response_template and self.call_format is not GENERIC:
            return "response_template"
        return self.call_format.name


def detect_markup(chat_template: str, lists_tools: bool, response_template: Any) -> Markup:
    """Picks a model's formats. `lists_tools` says whether its chat template shows it the tools."""
    call_format = _call_format_in(chat_template) if lists_tools else GENERIC
    guess = Markup(call_format, _reasoning_tags_in(chat_template))
    if not response_template:
        return guess
    try:
        return _corrected(guess, load_response_template(response_template), lists_tools)
    except ValueError as error:
        logger.warning("The model's response template is ignored: %s", error)
        return guess


def _call_format_in(chat_template: str) -> ToolCallFormat:
    for markers, call_format in FORMATS_BY_TEMPLATE_MARKERS.items():
        if all(marker in chat_template for marker in markers):
            return call_format
    return GENERIC


def _reasoning_tags_in(chat_template: str) -> Delimiters | None:
    for tags in REASONING_TAGS:
        if tags.open.strip() in chat_template or tags.close in chat_template:
            return tags
    return None


def _corrected(guess: Markup, template: ResponseTemplate, lists_tools: bool) -> Markup:
    """Corrects the formats guessed from the chat template, by the model's response template.

    Rayloom's own formats are preferred wherever the response template agrees with them, because
    their calls can be constrained and streamed.
    """
    reasoning_tags = guess.reasoning_tags
    call_format = guess.call_format
    # Rayloom's parsers assume that text outside any markers is the content.
    own_parsers_suffice = template.implicit == "content"

    reasoning_fields = [name for name in REASONING_FIELDS if name in template.fields]
    if reasoning_fields:
        reasoning_tags = _agreeing_reasoning_tags(template, reasoning_fields[0])
        if reasoning_tags is None:
            own_parsers_suffice = False

    if "tool_calls" in template.fields and lists_tools:
        agreeing = _agreeing_call_format(template, guess.call_format)
        if agreeing and own_parsers_suffice:
            call_format = agreeing
        else:
            call_format = BARE_JSON
            own_parsers_suffice = False

    return Markup(call_format, reasoning_tags, None if own_parsers_suffice else template)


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
    candidates = [guess, *FORMATS_BY_TEMPLATE_MARKERS.values()]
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
