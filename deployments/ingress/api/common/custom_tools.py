"""OpenAI's custom tools, whose input is free text and not JSON.

Chat templates know only functions, so the model sees a function with one string argument.
"""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from deployments.contracts.requests import Tool
from deployments.ingress.api.common.chats import ToolName, template_call
from deployments.ingress.api.common.fields import Body
from deployments.validation import AnyCase

_ARGUMENT = "input"
_PARAMETERS = {
    "type": "object",
    "properties": {_ARGUMENT: {"type": "string"}},
    "required": [_ARGUMENT],
    "additionalProperties": False,
}
_START_OF_INPUT = re.compile(r':\s*"')
# The first half of a surrogate pair is whole only once it is clear what follows it.
_WHOLE_CHARACTERS = re.compile(
    r"""(?: [^"\\]+
          | \\["\\/bfnrt]
          | \\u (?i: (?!d[89ab]) [0-9a-f]{4} )
          | \\u (?i: d[89ab][0-9a-f]{2} )
            (?: \\u (?i: d[c-f][0-9a-f]{2} ) | (?= [^\\] | \\[^u] | \\u (?![dD][c-fC-F]) .. ) )
        )*+""",
    re.VERBOSE,
)


class InputGrammar(Body):
    """The texts that a custom tool takes."""

    syntax: Annotated[Literal["lark", "regex"], AnyCase] = "lark"
    definition: str | None = None


class InputFormat(InputGrammar):
    """Any text, or text that a grammar allows. Chat nests the grammar, and Responses does not."""

    type: Annotated[Literal["text", "grammar"], AnyCase] = "text"
    grammar: InputGrammar | None = None

    @model_validator(mode="after")
    def _require_definition(self) -> Self:
        if self.type == "grammar" and (self.grammar or self).definition is None:
            raise ValueError("a grammar needs a definition")
        return self

    def for_reply(self) -> dict[str, Any]:
        if self.type == "text":
            return {"type": "text"}
        grammar = self.grammar or self
        return {"type": "grammar", "syntax": grammar.syntax, "definition": grammar.definition}


class CustomDefinition(Body):
    """A tool that the model calls with one text."""

    name: ToolName
    description: str = ""
    format: InputFormat = InputFormat()

    def to_tool(self) -> Tool:
        if self.format.type == "text":
            return Tool(self.name, self.description, _PARAMETERS)
        grammar = self.format.grammar or self.format
        # The model writes better what it has been shown, and not every grammar can be enforced.
        rule = f"`{_ARGUMENT}` must match this {grammar.syntax} grammar:\n{grammar.definition}"
        return Tool(
            self.name,
            f"{self.description}\n\n{rule}".lstrip(),
            _PARAMETERS,
            grammar=grammar.definition,
            grammar_syntax=grammar.syntax,
        )


def custom_template_call(call_id: str | None, name: str, text: str) -> dict[str, Any]:
    """An earlier call of a custom tool, as the call of the function that the model knows."""
    return template_call(call_id, name, {_ARGUMENT: text})


class InputReader:
    """Takes one call's input out of its arguments, `{"input": "..."}`, while they are written."""

    def __init__(self) -> None:
        self.text = ""
        """The input so far."""
        self._unread = ""
        self._has_started = False

    def add(self, arguments: str) -> str:
        """Returns the text that the next piece of the arguments adds to the input."""
        self._unread += arguments
        if not self._has_started:
            start = _START_OF_INPUT.search(self._unread)
            if start is None:
                return ""
            self._has_started = True
            self._unread = self._unread[start.end() :]
        # The closing quote is never read, so nothing after it is either.
        whole = _WHOLE_CHARACTERS.match(self._unread)
        assert whole is not None
        self._unread = self._unread[whole.end() :]
        added = _without_lone_surrogates(json.loads(f'"{whole[0]}"', strict=False))
        self.text += added
        return added


def _without_lone_surrogates(text: str) -> str:
    """JSON can spell half of a surrogate pair, which could not be sent as UTF-8."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
