"""The formats that have names, because models stray from their templates in known ways.

A model gets one of these if it reads what the model's template writes. Any other syntax is learned
from the template, and needs no entry here.
"""

from dataclasses import replace

from deployments.model.output.formats import (
    NO_DELIMITERS,
    Delimiters,
    KeyValueFormat,
    ToolCallFormat,
)
from deployments.model.output.patterns import CALL_ID, optional

REASONING_TAGS = (
    Delimiters("<think>", "</think>"),
    Delimiters("[THINK]", "[/THINK]"),
    Delimiters("<seed:think>", "</seed:think>"),
    Delimiters("<|channel>thought\n", "<channel|>"),
)
"""These are looked for in a template that never writes reasoning. The first pair is the default."""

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
    triggers={},
    start_triggers={'{"name":': ' "', '{"type": "function",': ' "name": "'},
    after_name='", "parameters": ',
    between="}; " + _BEFORE_JSON_NAME,
    end="}",
)

# {"name": "weather", "arguments": {"city": "Oslo"}}
BARE_JSON = replace(LLAMA3, name="bare_json", after_name=_AFTER_JSON_NAME)

# [TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Oslo"}, "id": "a1b2c3d4e"}]
_JSON_ID = optional(f', "id": "{CALL_ID}"')
MISTRAL = ToolCallFormat(
    name="mistral",
    triggers={"[TOOL_CALLS]": " [" + _BEFORE_JSON_NAME},
    after_name=_AFTER_JSON_NAME,
    between=_JSON_ID + "}, " + _BEFORE_JSON_NAME,
    end=_JSON_ID + "}]",
)

# [TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{"city": "Oslo"}
MISTRAL_ARGS = ToolCallFormat(
    name="mistral_args",
    triggers={"[TOOL_CALLS]": ""},
    after_name=optional(f"[CALL_ID]{CALL_ID}") + "[ARGS]",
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
        around_json=NO_DELIMITERS,
        separator=",",
        close="}",
        nested="pairs",
    ),
    closing_markers=("<tool_call|>",),
)

# <|tool_call_start|>[weather(city="Oslo")]<|tool_call_end|>
LFM2 = ToolCallFormat(
    name="lfm2",
    triggers={"<|tool_call_start|>": "["},
    after_name="(",
    between=", ",
    end="]<|tool_call_end|>",
    key_values=KeyValueFormat(
        around_key=Delimiters("", "="),
        around_string=None,
        around_json=NO_DELIMITERS,
        separator=", ",
        close=")",
        nested="python",
        careless_quotes=True,
    ),
    closing_markers=("<|tool_call_end|>",),
)

# <tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>
GENERIC = json_list_format(Delimiters("<tool_call>", "</tool_call>"), "generic", gap="")
"""The format that Rayloom's own tool prompt asks of a model whose template knows no tools."""

NAMED_FORMATS = (HERMES, QWEN_XML, LLAMA3, MISTRAL, MISTRAL_ARGS, GEMMA4, LFM2)

FORMATS_BY_TEMPLATE_MARKERS: dict[tuple[str, ...], ToolCallFormat] = {
    ("<tool_call>", "<function=", "<parameter="): QWEN_XML,
    ("[TOOL_CALLS]", "[ARGS]"): MISTRAL_ARGS,
    ("[TOOL_CALLS]",): MISTRAL,
    ("<|tool_call>", '<|"|>'): GEMMA4,
    ("<tool_call>", '"name'): HERMES,
    ("ipython", '"parameters'): LLAMA3,
}
"""A template that writes no calls gets the first format whose markers all occur in its text."""

FORMATS_BY_TOKEN = {"<|tool_call_start|>": LFM2}
"""Failing that, it gets the format that has one of the tokenizer's added tokens."""
