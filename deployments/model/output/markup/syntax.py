"""The ways of writing a tool call. The grammar and the parser are both made from these descriptions.

Whitespace in the fixed texts is optional, except around a tagged value.
"""

import json
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple


class ThinkTags(NamedTuple):
    open: str
    close: str


THINK_TAGS = (
    ThinkTags("<think>", "</think>"),
    ThinkTags("[THINK]", "[/THINK]"),
    ThinkTags("<seed:think>", "</seed:think>"),
    ThinkTags("<|channel>thought\n", "<channel|>"),
)


@dataclass(frozen=True)
class Tagged:
    """Arguments written one by one, with strings left unescaped."""

    key_open: str
    key_close: str
    around_string: tuple[str, str]
    around_json: tuple[str, str]
    separator: str
    close: str
    nests: bool = False
    """Whether strings and keys inside a value are written this way too. Quotes then show what is a string."""


@dataclass(frozen=True)
class CallSyntax:
    """An opening, then name, `after_name` and arguments for each call with `between` them, then `end`."""

    name: str
    openings: dict[str, str]
    """The text that shows that a call has begun, and what follows it up to the name."""
    after_name: str
    between: str
    end: str
    tagged: Tagged | None = None
    """None if the arguments are a JSON object."""
    closers: tuple[str, ...] = ()
    """Markup that is dropped from the text if it turns up alone."""
    only_at_start: bool = False
    """For calls with no marker, which could not be told from JSON in a sentence."""

    @property
    def markup(self) -> str:
        return repr(astuple(self))

    def write(self, calls: list[tuple[str, dict[str, Any]]]) -> str:
        opening = "".join(next(iter(self.openings.items())))
        written = (
            name + self.after_name + self._write_arguments(arguments) for name, arguments in calls
        )
        return opening + self.between.join(written) + self.end

    def _write_arguments(self, arguments: dict[str, Any]) -> str:
        if (tags := self.tagged) is None:
            return json.dumps(arguments, ensure_ascii=False)
        values = (
            value.join(tags.around_string)
            if isinstance(value, str)
            else json.dumps(value).join(tags.around_json)
            for value in arguments.values()
        )
        pairs = (
            tags.key_open + key + tags.key_close + value
            for key, value in zip(arguments, values, strict=True)
        )
        return tags.separator.join(pairs) + tags.close


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '


def json_between(opener: str, closer: str, name: str) -> CallSyntax:
    """Each call is an object between two markers."""
    end = f"}}\n{closer}"
    return CallSyntax(
        name,
        {opener: f"\n{_NAME}"},
        _ARGUMENTS,
        f"{end}\n{opener}\n{_NAME}",
        end,
        closers=(closer,),
    )


def json_list(opener: str, closer: str, name: str, gap: str = " ") -> CallSyntax:
    """One list of calls between two markers."""
    closers = (closer,) if closer else ()
    return CallSyntax(
        name,
        {opener: f"{gap}[{_NAME}"},
        _ARGUMENTS,
        f"}}, {_NAME}",
        f"}}]{closer}",
        closers=closers,
    )


HERMES = json_between("<tool_call>", "</tool_call>", "hermes")
QWEN_XML = CallSyntax(
    "qwen_xml",
    {"<tool_call>": "\n<function=", "<function=": ""},
    ">\n",
    "\n</tool_call>\n<tool_call>\n<function=",
    "\n</tool_call>",
    Tagged(
        "<parameter=",
        ">",
        ("\n", "\n</parameter>"),
        ("\n", "\n</parameter>"),
        "\n",
        "\n</function>",
    ),
    closers=("</tool_call>",),
)
LLAMA3 = CallSyntax(
    "llama3_json",
    {'{"name":': ' "', '{"type": "function",': ' "name": "'},
    '", "parameters": ',
    f"}}; {_NAME}",
    "}",
    only_at_start=True,
)
BARE_JSON = replace(LLAMA3, name="bare_json", after_name=_ARGUMENTS)
MISTRAL = json_list("[TOOL_CALLS]", "", "mistral")
MISTRAL_ARGS = CallSyntax(
    "mistral_args", {"[TOOL_CALLS]": ""}, "[ARGS]", "[TOOL_CALLS]", "", closers=("[ARGS]",)
)
GEMMA4 = CallSyntax(
    "gemma4",
    {"<|tool_call>": "call:"},
    "{",
    "<tool_call|><|tool_call>call:",
    "<tool_call|>",
    Tagged("", ":", ('<|"|>', '<|"|>'), ("", ""), ",", "}", nests=True),
    closers=("<tool_call|>",),
)
GENERIC = json_list("<tool_call>", "</tool_call>", "generic", gap="")
"""What the generic tool prompt asks for."""

# A chat template that has all of these texts writes that syntax. The first match wins.
SIGNS: tuple[tuple[tuple[str, ...], CallSyntax], ...] = (
    (("<tool_call>", "<function=", "<parameter="), QWEN_XML),
    (("[TOOL_CALLS]", "[ARGS]"), MISTRAL_ARGS),
    (("[TOOL_CALLS]",), MISTRAL),
    (("<|tool_call>", '<|"|>'), GEMMA4),
    (("<tool_call>", '"name'), HERMES),
    (("ipython", '"parameters'), LLAMA3),
)
