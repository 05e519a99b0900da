"""Small chat templates with the markup of each model family, and a reply in each format."""

import functools
from typing import NamedTuple

from deployments.contracts.requests import Tool
from tests.support.replies import FakeModel

SEARCH = Tool(
    "search",
    "Searches",
    {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "maximum": 50},
            "order": {"type": "string", "enum": ["new", "old"]},
            "site": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "near": {"$ref": "#/$defs/place"},
        },
        "required": ["query"],
        "$defs": {"place": {"type": "array", "items": {"type": "number"}}},
    },
    strict=True,
)
TOOLS = (SEARCH, Tool("search_news", "", {"type": "object", "properties": {}}))
QUERY = 'a "b" \\ } </x>\né🦩'
CALLS = [
    ("search", {"query": QUERY, "limit": 5, "order": "old", "site": None, "near": [1.5, 2]}),
    ("search_news", {}),
]
_JSON = (
    r'{"query": "a \"b\" \\ } </x>\né🦩", "limit": 5, "order": "old", '
    '"site": null, "near": [1.5, 2]}'
)


def template(markers="", ending="", rules=""):
    """A ChatML template that also shows tools, calls and their ids.

    `markers` go into a comment, where format detection finds them. `ending` follows the header of
    the assistant's turn, and `rules` is Jinja that runs before each message `m`.
    """
    return (
        "{% if tools %}Tools: {{ tools | tojson }}{% endif %}{# " + markers + " #}"
        "{% for m in messages %}" + rules + "<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls or [] %}[{{ c.id }} {{ c.function.name }}]{% endfor %}"
        "{% if m.tool_call_id %}[{{ m.tool_call_id }} {{ m.name }}]{% endif %}"
        "<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + ending + "{% endif %}"
    )


class Family(NamedTuple):
    """A model family's templates, and the parts of a reply that makes the calls in `CALLS`.

    Its key in `FAMILIES` is its tool format's name, and after a comma, what sets it apart. Its
    `reasoning`, if it has any, is "Hm, <tool_call>?" between the family's own tags.
    """

    template: str | None
    calls: str
    special: tuple[str, ...] = ()
    response_template: dict | None = None
    reasoning: str = ""
    text: str = "Sure, <b>one</b> moment."

    @property
    def reply(self):
        content = f"{self.text}\n" if self.text else ""
        return self.reasoning + content + self.calls


def _response_template(reasoning_field, calls_field):
    fields = {
        "thinking": reasoning_field,
        "tool_calls": calls_field | {"repeats": True},
        "content": {"content": "text"},
    }
    return {"start_anchor": "<|im_start|>assistant\n", "fields": fields}


_ONE = f'{{"name": "search", "arguments": {_JSON}}}'
_TWO = '{"name": "search_news", "arguments": {}}'
_XML = {"query": QUERY, "limit": 5, "order": "old", "site": "None", "near": "[1.5, 2]"}
FAMILIES = {
    "hermes": Family(
        template('<tool_call>{"name": </think>'),
        f"<tool_call>\n{_ONE}\n</tool_call>\n<tool_call>{_TWO}</tool_call>",
        reasoning="<think>\nHm, <tool_call>?\n</think>\n\n",
    ),
    "qwen_xml": Family(
        template("<tool_call><function=<parameter=", ending="<think>\n"),
        "<tool_call>\n<function=search>\n"
        + "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in _XML.items())
        + "</function>\n</tool_call>\n"
        + "<tool_call>\n<function=search_news>\n</function>\n</tool_call>",
        special=("<tool_call>", "</tool_call>", "<think>", "</think>"),
        reasoning="Hm, <tool_call>?\n</think>\n\n",
    ),
    "llama3_json": Family(
        template('ipython "parameters": '),
        f"<|python_tag|>{_ONE}; {_TWO}".replace('"arguments"', '"parameters"'),
        special=("<|python_tag|>",),
        text="",
    ),
    "mistral": Family(
        template("[TOOL_CALLS]"), f"[TOOL_CALLS] [{_ONE}, {_TWO}]", special=("[TOOL_CALLS]",)
    ),
    "mistral_args": Family(
        template("[TOOL_CALLS][ARGS]"),
        f"[TOOL_CALLS]search[ARGS]{_JSON}[TOOL_CALLS]search_news[ARGS]{{}}",
        special=("[TOOL_CALLS]", "[ARGS]"),
    ),
    "gemma4": Family(
        template('<|tool_call> <|"|>'),
        f'<|tool_call>call:search{{query:<|"|>{QUERY}<|"|>,limit:5,'
        'order:<|"|>old<|"|>,site:null,near:[1.5,2]}'
        "<tool_call|><|tool_call>call:search_news{}<tool_call|>",
        special=("<|tool_call>", "<tool_call|>", '<|"|>'),
    ),
    "generic": Family(None, f"<tool_call>[{_ONE}, {_TWO}]</tool_call>"),
    "response_template": Family(
        template(),
        f"<do>{_ONE}</do><do>{_TWO}</do>",
        response_template=_response_template(
            {"open": "<hm>", "close": "</hm>"},
            {"open": "<do>", "close": "</do>", "content": "json"},
        ),
        reasoning="<hm>Hm, <tool_call>?</hm>",
    ),
    "response_template, in a syntax of its own": Family(
        template(),
        r"""<py>[search(query='a "b" \\ } </x>\né🦩', limit=5, """
        "order='old', site=None, near=[1.5, 2])]</py>"
        "<py>[search_news()]</py>",
        special=("<py>", "</py>"),
        response_template=_response_template(
            {"open": "<hm>", "close": "</hm>"},
            {"open": "<py>", "close": "</py>", "content": "python-call-list"},
        ),
        reasoning="<hm>\nHm, <tool_call>?\n</hm>",
    ),
}
CONSTRAINED = [name for name in FAMILIES if name != "response_template, in a syntax of its own"]
"""The families whose calls a grammar can constrain."""


@functools.cache
def fake_model(name):
    family = FAMILIES[name]
    return FakeModel(family.template, family.special, family.response_template)
