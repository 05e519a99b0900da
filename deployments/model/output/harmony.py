"""The format of gpt-oss, whose turn is a row of messages that each name a channel.

    <|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi
    <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}

It cannot be learned, because the model orders a call's header in ways that its template never does.
"""

from deployments.model.output.formats import Delimiters, ToolCallFormat, TurnFormat
from deployments.model.output.patterns import SPACE, optional

_NEXT_MESSAGE = "<|start|>assistant"
_RECIPIENT = "to=functions."
_FINAL = "<|channel|>final<|message|>"


def _as_any_message(*headers: str) -> tuple[str, ...]:
    """The prompt starts a turn's first message, and the model starts the others."""
    return (*headers, *(_NEXT_MESSAGE + header for header in headers))


_CALL_HEADERS = _as_any_message(
    f"<|channel|>commentary {_RECIPIENT}", f"<|channel|>analysis {_RECIPIENT}"
)
HARMONY = ToolCallFormat(
    name="harmony",
    triggers=dict.fromkeys((*_CALL_HEADERS, f"{_NEXT_MESSAGE} {_RECIPIENT}"), ""),
    start_triggers={_RECIPIENT: ""},
    after_name=(
        optional("<|channel|>commentary")
        + optional("<|channel|>analysis")
        + optional(" <|constrain|> json")
        + optional(SPACE + "json")
        + optional(SPACE + "code")
        + "<|message|>"
    ),
    between=f"<|end|>{_NEXT_MESSAGE} " + optional("<|channel|>commentary ") + _RECIPIENT,
    end="",
)

# Commentary that goes to no tool is for the user, such as a note of what the model will do next.
_CONTENT_HEADERS = _as_any_message(
    _FINAL,
    "<|channel|>final json<|message|>",
    "<|channel|>final <|constrain|>json<|message|>",
    "<|channel|>commentary<|message|>",
)
HARMONY_TURN = TurnFormat(
    reasoning_tags=Delimiters("<|channel|>analysis<|message|>", "<|end|>" + _NEXT_MESSAGE),
    reasoning_repeats=True,
    answer_opener=_FINAL,
    other_markers=("<|end|>", *_CONTENT_HEADERS),
    end_markers=("<|return|>", "<|call|>"),
)
