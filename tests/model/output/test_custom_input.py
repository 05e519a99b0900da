"""A custom tool's grammar holds its input, in JSON and in raw text."""

import json

import pytest

from deployments.contracts.requests import Chat, ToolChoice
from deployments.ingress.api.common.custom_tools import CustomDefinition
from tests.support import families, templates
from tests.support.codex import APPLY_PATCH, PATCH, PATCH_GRAMMAR
from tests.support.replies import calls_of
from tests.support.wire import user

CALLS = {
    "hermes": lambda text: (
        '<tool_call>\n{"name": "f", "arguments": '
        f"{json.dumps({'input': text}, ensure_ascii=False)}}}\n</tool_call>"
    ),
    "qwen_xml": lambda text: (
        f"<tool_call>\n<function=f>\n<parameter=input>\n{text}\n</parameter>\n</function>"
        "\n</tool_call>"
    ),
    "gemma4": lambda text: f'<|tool_call>call:f{{input:<|"|>{text}<|"|>}}<tool_call|>',
}
SUMS = """
%import common.INT -> NUMBER
%import common (WS_INLINE)
%ignore WS_INLINE  // Between any two terminals.
?start: sum
sum: sum "+" atom
   | atom
atom.2: NUMBER | "(" sum ")" | NAME
NAME: ("a".."c")~2..3 ["\\x21"] | "pi"i
"""
CODE = r"""
start: (PRAGMA /\r?\n/)? SOURCE
PRAGMA: /\/\/ @exec:[^\r\n]*/
SOURCE: /[\s\S]+/
"""


def can_write(family, syntax, definition, text):
    """Whether the model may give this input. If so, it must come back as it was written."""
    form = {"type": "grammar", "syntax": syntax, "definition": definition}
    tool = CustomDefinition(name="f", format=form).to_tool()
    chat = Chat(user("Hi"), tools=(tool,), tool_choice=ToolChoice("required"))
    reply = families.fake_model(family).write(chat, CALLS[family](text))
    if reply is None:
        return False
    assert [json.loads(call.arguments) for call in reply.calls] == [{"input": text}]
    return True


@pytest.mark.parametrize("family", CALLS)
@pytest.mark.parametrize(
    ("syntax", "definition", "valid", "invalid"),
    [
        (
            "lark",
            PATCH_GRAMMAR,
            [PATCH, PATCH.rstrip()],
            ["", PATCH.replace("+print", "print"), PATCH.removesuffix("*** End Patch\n")],
        ),
        ("lark", CODE, ['// @exec: a\nf("\\")\n'], [""]),
        ("regex", r'^[a-z]+/"\d"$|\\', ['ab/"1"', "\\"], ['ab/"1"\\', "ab"]),
    ],
    ids=["patch", "code", "regex"],
)
def test_only_what_the_grammar_allows_can_be_written(family, syntax, definition, valid, invalid):
    for text in valid + invalid:
        assert can_write(family, syntax, definition, text) == (text in valid), text


@pytest.mark.parametrize("name", templates.WRITE_CALLS)
def test_the_grammar_holds_in_each_templates_own_syntax(name):
    tool = CustomDefinition.model_validate(APPLY_PATCH).to_tool()
    chat = Chat([templates.QUESTION], tools=(tool,), template_kwargs=templates.THINKING)

    def reply_with(text):
        written = templates.written_by(name, [tool], [(tool.name, {"input": text})])
        if name == "as in Python":  # Of Python's two kinds of quotes, the input gets only JSON's.
            written = written.replace(repr(text), json.dumps(text, ensure_ascii=False))
        return templates.model_for(name).write(chat, written)

    patch = PATCH.replace("</p>", "<b>")
    assert calls_of(reply_with(patch)) == [(tool.name, {"input": patch})]
    assert reply_with(patch.replace("+print", "print")) is None


def test_rules_may_repeat_and_nest():
    valid = ["1" + "+1" * 30, "( (1 + ab!) + PI)", "(" * 5 + "1" + ")" * 5]
    for text in [*valid, "(1", "1 2", "a b", "abca"]:
        assert can_write("hermes", "lark", SUMS, text) == (text in valid), text


@pytest.mark.parametrize("family", ["hermes", "qwen_xml"])
@pytest.mark.parametrize(
    ("syntax", "definition"),
    [
        ("regex", "a)|(b"),
        ("regex", "(?x)a#)"),
        ("regex", "a\\"),
        ("regex", "a(?=b)"),
        ("lark", 'start: "a" <|im_end|>'),
        ("lark", "start: call"),
        ("lark", "start: start"),
        ("lark", 'start: %json {"type": "integer"}'),
        ("lark", "start: " + "(" * 2000 + '"a"' + ")" * 2000),
        (
            "lark",
            "start: a0\n" + "".join(f"a{n}: a{n + 1} a{n + 1}\n" for n in range(40)) + 'a40: "a"',
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_grammar_that_cannot_be_enforced_allows_any_text(family, syntax, definition):
    assert can_write(family, syntax, definition, "Anything")


def test_a_grammar_cannot_reach_past_the_end_of_its_string():
    assert not can_write("qwen_xml", "regex", "(?s).*", "a\n</parameter>\nb")
    for family in CALLS:
        assert not can_write(family, "regex", 'a/ | /b\nreply: "b"', "b")
