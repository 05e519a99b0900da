"""How each model family writes reasoning and tool calls.

The parsers and the grammars are both driven by these descriptions. To add a tool-call format,
define a `ToolCallFormat`, list it in `FORMATS_BY_TEMPLATE_MARKERS`, and add a sample reply to
tests/support/families.py. To add reasoning tags, extend `REASONING_TAGS`.

A model may leave out the whitespace in a format's fixed texts, except around a string value.
"""

import json
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple


class Delimiters(NamedTuple):
    """The texts that stand before and after something."""

    open: str
    close: str

    def wrap(self, text: str) -> str:
        return self.open + text + self.close


REASONING_TAGS = (
    Delimiters("<think>", "</think>"),
    Delimiters("[THINK]", "[/THINK]"),
    Delimiters("<seed:think>", "</seed:think>"),
    Delimiters("<|channel>thought\n", "<channel|>"),
)
"""The first pair is the default, for a model whose template names none."""


@dataclass(frozen=True)
class KeyValueFormat:
    """Describes arguments that are not a JSON object, but pairs whose strings are not escaped.

    For example, Gemma 4 writes `city:<|"|>Oslo<|"|>,days:3}`.
    """

    around_key: Delimiters
    around_string: Delimiters
    around_json: Delimiters
    """Encloses every value that is not a string."""
    separator: str
    close: str
    """Follows the last argument."""
    recursive: bool = False
    """Whether keys and strings inside lists and objects are written in this format too.

    In a recursive format the delimiters show which values are strings. In any other, only the
    tool's schema does.
    """

    def write(self, arguments: dict[str, Any]) -> str:
        pairs = []
        for key, value in arguments.items():
            if isinstance(value, str):
                written = self.around_string.wrap(value)
            else:
                written = self.around_json.wrap(json.dumps(value))
            pairs.append(self.around_key.wrap(key) + written)
        return self.separator.join(pairs) + self.close


@dataclass(frozen=True)
class ToolCallFormat:
    """Describes the fixed texts around the names and arguments of a reply's tool calls.

        [TOOL_CALLS] [{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}]
        |-trigger--||-prefix---| |--after_name--|  |--between--| |--after_name--|  end

    The parts repeat from `between` for each further call.
    """

    name: str
    triggers: dict[str, str]
    """Maps each text that shows that the calls have begun to its prefix before the first name."""
    after_name: str
    between: str
    end: str
    key_values: KeyValueFormat | None = None
    """How the arguments are written, or None if they are a JSON object."""
    closing_markers: tuple[str, ...] = ()
    """Markup that is dropped from the content if the model writes it outside a call."""
    only_at_start: bool = False
    """Whether calls count only at the start of the answer.

    Calls that have no marker could not be told from JSON in the middle of a sentence.
    """

    @property
    def all_text(self) -> str:
        """Every fixed text of the format in one string, to look for special tokens in."""
        return repr(astuple(self))

    def write(self, calls: list[tuple[str, dict[str, Any]]]) -> str:
        """Writes calls, given as names and arguments, as the model would."""
        trigger, prefix = next(iter(self.triggers.items()))
        written = [name + self.after_name + self._write_arguments(args) for name, args in calls]
        return trigger + prefix + self.between.join(written) + self.end

    def _write_arguments(self, arguments: dict[str, Any]) -> str:
        if self.key_values:
            return self.key_values.write(arguments)
        return json.dumps(arguments, ensure_ascii=False)


_BEFORE_JSON_NAME = '{"name": "'
_AFTER_JSON_NAME = '", "arguments": '


def json_object_format(markers: Delimiters, name: str) -> ToolCallFormat:
    """A format with markers around each call: `<call>{"name": "f", "arguments": {}}</call>`."""
    prefix = "\n" + _BEFORE_JSON_NAME
    end = "}\n" + markers.close
    return ToolCallFormat(
        name=name,
        triggers={markers.open: prefix},
        after_name=_AFTER_JSON_NAME,
        between=end + "\n" + markers.open + prefix,
        end=end,
        closing_markers=(markers.close,),
    )


def json_list_format(markers: Delimiters, name: str, gap: str = " ") -> ToolCallFormat:
    """A format with markers around one list: `<calls> [{"name": "f", "arguments": {}}]</calls>`."""
    return ToolCallFormat(
        name=name,
        triggers={markers.open: gap + "[" + _BEFORE_JSON_NAME},
        after_name=_AFTER_JSON_NAME,
        between="}, " + _BEFORE_JSON_NAME,
        end="}]" + markers.close,
        closing_markers=(markers.close,) if markers.close else (),
    )


# <tool_call>
# {"name": "weather", "arguments": {"city": "Oslo"}}
# </tool_call>
HERMES = json_object_format(Delimiters("<tool_call>", "</tool_call>"), "hermes")

# <tool_call>
# <function=weather>
# <parameter=city>
# Oslo
# </parameter>
# </function>
# </tool_call>
QWEN_XML = ToolCallFormat(
    name="qwen_xml",
    triggers={"<tool_call>": "\n<function=", "<function=": ""},
    after_name=">\n",
    between="\n</tool_call>\n<tool_call>\n<function=",
    end="\n</tool_call>",
    key_values=KeyValueFormat(
        around_key=Delimiters("<parameter=", ">"),
        around_string=Delimiters("\n", "\n</parameter>"),
        around_json=Delimiters("\n", "\n</parameter>"),
        separator="\n",
        close="\n</function>",
    ),
    closing_markers=("</tool_call>",),
)

# {"name": "weather", "parameters": {"city": "Oslo"}}
LLAMA3 = ToolCallFormat(
    name="llama3_json",
    triggers={'{"name":': ' "', '{"type": "function",': ' "name": "'},
    after_name='", "parameters": ',
    between="}; " + _BEFORE_JSON_NAME,
    end="}",
    only_at_start=True,
)

# {"name": "weather", "arguments": {"city": "Oslo"}}
BARE_JSON = replace(LLAMA3, name="bare_json", after_name=_AFTER_JSON_NAME)

# [TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Oslo"}}]
MISTRAL = json_list_format(Delimiters("[TOOL_CALLS]", ""), "mistral")

# [TOOL_CALLS]weather[ARGS]{"city": "Oslo"}
MISTRAL_ARGS = ToolCallFormat(
    name="mistral_args",
    triggers={"[TOOL_CALLS]": ""},
    after_name="[ARGS]",
    between="[TOOL_CALLS]",
    end="",
    closing_markers=("[ARGS]",),
)

# <|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>
GEMMA4 = ToolCallFormat(
    name="gemma4",
    triggers={"<|tool_call>": "call:"},
    after_name="{",
    between="<tool_call|><|tool_call>call:",
    end="<tool_call|>",
    key_values=KeyValueFormat(
        around_key=Delimiters("", ":"),
        around_string=Delimiters('<|"|>', '<|"|>'),
        around_json=Delimiters("", ""),
        separator=",",
        close="}",
        recursive=True,
    ),
    closing_markers=("<tool_call|>",),
)

# <tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>
GENERIC = json_list_format(Delimiters("<tool_call>", "</tool_call>"), "generic", gap="")
"""The format that Rayloom's own tool prompt asks of a model whose template knows no tools."""

FORMATS_BY_TEMPLATE_MARKERS: dict[tuple[str, ...], ToolCallFormat] = {
    ("<tool_call>", "<function=", "<parameter="): QWEN_XML,
    ("[TOOL_CALLS]", "[ARGS]"): MISTRAL_ARGS,
    ("[TOOL_CALLS]",): MISTRAL,
    ("<|tool_call>", '<|"|>'): GEMMA4,
    ("<tool_call>", '"name'): HERMES,
    ("ipython", '"parameters'): LLAMA3,
}
"""A model gets the first format whose markers all occur in the source of its chat template."""
