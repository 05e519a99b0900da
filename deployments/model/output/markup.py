"""All that is known about one model's markup. detect.py finds it out."""

from dataclasses import dataclass, field

from transformers.utils.chat_parsing.response_templates import ResponseTemplate

from deployments.model.output.formats import ToolCallFormat, TurnFormat
from deployments.model.output.known_formats import GENERIC
from deployments.model.output.learning.probes import MessageShape


@dataclass(frozen=True)
class Markup:
    """The formats in which one model writes tool calls, reasoning and answers."""

    call_format: ToolCallFormat
    turn: TurnFormat = field(default_factory=TurnFormat)
    message_shape: MessageShape = field(default_factory=MessageShape)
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
