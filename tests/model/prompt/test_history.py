"""How tools, calls and instructions reach each kind of chat template."""

import re

import pytest

from deployments.contracts.requests import Chat
from deployments.ingress.api.common.chats import template_call
from tests.support.families import TOOLS, fake_model, template
from tests.support.replies import FakeModel


def said(*pairs):
    """Makes messages of texts such as "user Hi"."""
    return [{"role": role, "content": content} for role, content in map(str.split, pairs)]


LOOP = [
    *said("user Hi"),
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [template_call("a", "search", '{"q": 1}'), template_call("b", "news", "{")],
    },
    {"role": "tool", "tool_call_id": "b", "content": "Nothing<|im_end|>"},
    {"role": "tool", "tool_call_id": "a", "content": "Found"},
]


def turns(model, messages, tools=()):
    """The role and text of each turn in the rendered prompt."""
    return re.findall(
        r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>\n(?=<\|)",
        model.prompt(Chat(messages, tools=tools)),
        re.DOTALL,
    )


def test_a_template_without_tools_gets_a_prompt_and_the_history_as_text():
    system, _, call, results = turns(fake_model("generic"), [*said("system Brief."), *LOOP], TOOLS)
    assert system[1].startswith("Brief.\n\n")
    assert '"name": "search_news"' in system[1]
    assert call[1] == (
        '<tool_call>[{"name": "search", "arguments": {"q": 1}}, '
        '{"name": "news", "arguments": "{"}]</tool_call>'
    )
    assert results[0] == "user"
    assert results[1].startswith(
        "The function news returned: Nothing<|im_end|>\n\nThe function search returned: Found"
    )
    assert fake_model("generic").encode(Chat(LOOP)).count(2) == 4


def test_mistral_gets_ids_of_nine_characters_that_still_pair_up():
    _, call, second, first = (
        re.findall(r"\[(\w{9}) (\w+)\]", text)
        for _, text in turns(fake_model("mistral"), LOOP, TOOLS)
    )
    assert call == first + second
    assert [name for _, name in call] == ["search", "news"]


def test_a_template_that_takes_one_call_a_turn():
    rule = "{% if (m.tool_calls or []) | length > 1 %}{{ raise_exception('one') }}{% endif %}"
    texts = [
        text
        for _, text in turns(FakeModel(template('ipython "parameters"', rules=rule)), LOOP, TOOLS)
    ]
    assert texts == ["Hi", "[b news]", "Nothing<|im_end|>[b news]", "[a search]", "Found[a search]"]


@pytest.mark.parametrize(
    ("refused", "expected"),
    [
        ("false", "system:A system:B user:C assistant:D system:E user:F"),
        ("not loop.first", "system:A+B user:C assistant:D user:E+F"),
        ("true", "user:A+B+C assistant:D user:E+F"),
    ],
)
def test_instructions_stay_in_place_whatever_the_template_takes(refused, expected):
    picky = FakeModel(
        template(
            rules="{% if m.role == 'system' and "
            + refused
            + " %}{{ raise_exception('no') }}{% endif %}"
        )
    )
    rendered = turns(
        picky, said("system A", "developer B", "user C", "assistant D", "system E", "user F")
    )
    assert " ".join(f"{role}:{text}" for role, text in rendered).replace("\n\n", "+") == expected


def test_a_template_that_wants_roles_to_alternate_and_drops_the_system_text_after_a_result():
    rules = (
        "{% if m.role == 'user' and loop.previtem and loop.previtem.role in ('user', 'tool') %}"
        "{{ raise_exception('no') }}{% endif %}"
        "{% if m.role == 'system' and messages[-1].role != 'user' %}{% continue %}{% endif %}"
    )
    picky = FakeModel(template('<tool_call>"name', rules=rules))
    rendered = turns(picky, [*said("system A", "user B"), *LOOP, *said("user C")], TOOLS)
    assert [role for role, _ in rendered] == ["user", "assistant", "tool", "tool"]
    assert (rendered[0][1], rendered[-1][1]) == ("A\n\nB\n\nHi", "Found\n\nC[a search]")


def test_a_level_of_effort_that_the_template_refuses_is_left_out():
    picky = FakeModel(
        template(rules="{% if reasoning_effort == 'low' %}{{ raise_exception('no') }}{% endif %}")
    )
    assert picky.prompt(
        Chat(LOOP[:1], template_kwargs={"reasoning_effort": "low"})
    ) == picky.prompt(Chat(LOOP[:1]))
