"""Works out from a model's templates how it writes thinking and tool calls."""

import logging
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.response_templates import (
    ResponseTemplate,
    load_response_template,
)

from deployments.model.output.markup.own_template import REASONING_FIELDS, calls_in
from deployments.model.output.markup.syntax import (
    BARE_JSON,
    GENERIC,
    SIGNS,
    THINK_TAGS,
    CallSyntax,
    ThinkTags,
    json_between,
    json_list,
)

logger = logging.getLogger(__name__)
_SAMPLE_CALLS = [("first", {"text": "a b"}), ("second", {"one": "c", "two": "d"})]


@dataclass(frozen=True)
class Markup:
    calls: CallSyntax
    think: ThinkTags | None = None
    own_template: ResponseTemplate | None = None
    """Set if only the model's response template can read its replies. `calls` then serves for forced calls."""

    @property
    def tool_format(self) -> str:
        return (
            "response_template"
            if self.own_template and self.calls is not GENERIC
            else self.calls.name
        )


def detect_markup(chat_template: str, lists_tools: bool, response_template: Any) -> Markup:
    think = next(
        (
            tags
            for tags in THINK_TAGS
            if tags.open.strip() in chat_template or tags.close in chat_template
        ),
        None,
    )
    known = next(
        (syntax for signs, syntax in SIGNS if all(sign in chat_template for sign in signs)), GENERIC
    )
    guess = Markup(known if lists_tools else GENERIC, think)
    if not response_template:
        return guess
    try:
        return _as_template_says(load_response_template(response_template), guess, lists_tools)
    except ValueError as error:
        logger.warning("The model's response template is ignored: %s", error)
        return guess


def _as_template_says(template: ResponseTemplate, guess: Markup, lists_tools: bool) -> Markup:
    """Prefers a syntax of ours that the template reads correctly, as that can be constrained and streamed."""
    think, calls, understood = guess.think, guess.calls, template.implicit == "content"
    if name := next((name for name in REASONING_FIELDS if name in template.fields), None):
        candidates = [ThinkTags(*pair) for pair in _literals(template, name)] + list(THINK_TAGS)
        think = next(
            (tags for tags in candidates if _parsed(template, "hm".join(tags)).get(name) == "hm"),
            None,
        )
        understood &= think is not None
    if "tool_calls" in template.fields and lists_tools:
        pairs = _literals(template, "tool_calls")
        derived = [
            build(*pair, "response_template")
            for pair in pairs
            for build in (json_between, json_list)
        ]
        options = [guess.calls, *(syntax for _, syntax in SIGNS), *derived]
        found = next((syntax for syntax in options if _reads(template, syntax)), None)
        understood &= found is not None
        calls = found if found and understood else BARE_JSON
    return Markup(calls, think, None if understood else template)


def _literals(template: ResponseTemplate, name: str) -> list[tuple[str, str]]:
    field = template.fields[name]
    return [
        (opener, closer)
        for opener in field.open_literals or ()
        for closer in field.close_literals or ()
    ]


def _reads(template: ResponseTemplate, syntax: CallSyntax) -> bool:
    return (
        calls_in(_parsed(template, syntax.write(_SAMPLE_CALLS)).get("tool_calls")) == _SAMPLE_CALLS
    )


def _parsed(template: ResponseTemplate, reply: str) -> dict[str, Any]:
    try:
        return parse_response(reply, template, prefix="")
    except (ValueError, KeyError):
        return {}
