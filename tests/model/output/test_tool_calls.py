"""Every tool format: what is read from a reply, and what its grammar lets a model write."""

import functools
import random
from dataclasses import replace
from itertools import pairwise

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.contracts.events import Delta
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Constraint, Tool, ToolChoice
from deployments.model.output.reply import ReplyParser
from tests.support.families import CALLS, CONSTRAINED, FAMILIES, SEARCH, TOOLS, fake_model
from tests.support.replies import calls_of, random_reply, step

CHAT = Chat([{"role": "user", "content": "Hi"}], tools=TOOLS)
PERSON = Constraint(
    "json_schema", {"properties": {"name": {"type": "string"}}, "type": "object"}, "response_format"
)


def choosing(*choice, **options):
    return replace(CHAT, tool_choice=ToolChoice(*choice, **options))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_format_is_detected_and_a_reply_is_read(name):
    family = FAMILIES[name]
    assert fake_model(name).planner.markup.tool_format == name.partition(",")[0]
    reply = fake_model(name).write(CHAT, family.reply)
    assert (reply.text, calls_of(reply), reply.finish_reason) == (family.text, CALLS, "tool_calls")
    assert reply.reasoning == ("Hm, <tool_call>?" if family.reasoning else "")
    assert (reply.reasoning_tokens > 0) == bool(family.reasoning)


@functools.cache
def plan_for(name):
    model = fake_model(name)
    return model.planner.plan(CHAT, model.encode(CHAT), constraint=None)


def read_in_chunks(name, chunks, cut_short):
    parser = ReplyParser(fake_model(name).planner, plan_for(name), continues_prompt=False)
    whole = Delta(0)
    for chunk in chunks:
        delta = Delta(0)
        parser.parse_text(chunk, delta)
        whole.extend(delta)
    parser.finish(whole, cut_short)
    return whole


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=150)
@given(data=st.data())
def test_any_split_of_any_cut_reads_the_same(name, data):
    text = FAMILIES[name].reply.removeprefix("<|python_tag|>")
    cut = data.draw(st.integers(0, len(text)))
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, cut), max_size=40))), cut]
    chunks = [text[start:end] for start, end in pairwise(edges)]
    cut_short = data.draw(st.booleans())
    assert read_in_chunks(name, chunks, cut_short) == read_in_chunks(name, [text[:cut]], cut_short)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_reply_cut_anywhere_is_the_start_of_the_whole_and_shows_no_markup(name):
    text = FAMILIES[name].reply.removeprefix("<|python_tag|>")
    whole = read_in_chunks(name, [text], cut_short=False)
    for cut in range(len(text)):
        part = read_in_chunks(name, text[:cut], cut_short=True)
        assert whole.text.startswith(part.text)
        assert whole.reasoning.startswith(part.reasoning)
        for call, full in zip(part.calls, whole.calls[: len(part.calls)], strict=True):
            assert (call.name, call.arguments) == (full.name, full.arguments[: len(call.arguments)])


@pytest.mark.parametrize("name", CONSTRAINED)
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("search_news", "search_web"),
        ("5", "99"),
        ("old", "odd"),
        ("query", "order"),
        ("1.5", "true"),
    ],
)
def test_an_open_call_is_held_to_its_schema(name, right, wrong):
    family = FAMILIES[name]
    assert (
        fake_model(name).write(
            CHAT, family._replace(calls=family.calls.replace(right, wrong, 1)).reply
        )
        is None
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_without_parallel_calls_there_is_one(name):
    reply = fake_model(name).write(choosing(parallel=False), FAMILIES[name].reply)
    assert reply is None or calls_of(reply) == CALLS[:1]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("names", [None, frozenset(["search"])])
def test_whatever_a_model_picks_a_required_call_is_valid(name, names):
    generator = random.Random(0)
    schemas = {tool.name: tool.parameters for tool in TOOLS}
    for _ in range(5):
        whole = random_reply(fake_model(name), choosing("required", names), generator)
        assert (whole.finish_reason, whole.text) == ("tool_calls", "")
        for called, arguments in calls_of(whole):
            assert called in (names or schemas)
            jsonschema.validate(arguments, schemas[called])


@pytest.mark.parametrize("name", FAMILIES)
def test_no_call_and_no_markup_when_the_choice_is_none(name):
    if name != "llama3_json":  # Llama's calls are plain JSON, and so count as content.
        reply = fake_model(name).write(choosing("none"), FAMILIES[name].reply)
        assert (reply.text, reply.calls, reply.finish_reason) == (FAMILIES[name].text, [], "stop")
    assert "search" not in fake_model(name).prompt(choosing("none"))


@pytest.mark.parametrize("name", CONSTRAINED)
def test_with_tools_and_a_schema_the_model_chooses_between_them(name):
    family = FAMILIES[name]
    answer = fake_model(name).write(CHAT, family.reasoning + '{"name": "<tool_call>"}', PERSON)
    assert (answer.text, answer.calls, answer.finish_reason) == (
        '{"name": "<tool_call>"}',
        [],
        "stop",
    )
    calls = fake_model(name).write(
        CHAT, family.reasoning + family.calls.removeprefix("<|python_tag|>"), PERSON
    )
    assert (calls.text, calls_of(calls)) == ("", CALLS)
    assert fake_model(name).write(CHAT, family.reasoning + "Sure", PERSON) is None


@pytest.mark.parametrize(
    "text", ['{"name": "Alice"}', "1 < 2 <", "a <tool", "ends in space \n", '{"nam']
)
@pytest.mark.parametrize("name", ["generic", "llama3_json"])
def test_text_that_only_resembles_a_call_is_kept(name, text):
    assert fake_model(name).write(CHAT, text).text == text


def test_a_token_that_runs_past_the_marker_keeps_only_what_is_allowed():
    generic = fake_model("generic")
    choice = generic.choice(CHAT)
    whole = Delta(0)
    for piece in ("<tool_call", ">.", '[{"name": "search_news", "arguments": {}}]</tool_call>'):
        for token in generic.tokenizer.encode(piece):
            whole.extend(step(choice, token))
    assert (whole.text, calls_of(whole)) == ("", CALLS[1:])


def test_stop_strings_apply_to_the_text_alone():
    family = FAMILIES["hermes"]
    assert (
        calls_of(fake_model("hermes").write(CHAT, family.reply, stop=("Hm", "query", "moment.!")))
        == CALLS
    )
    stopped = fake_model("hermes").write(CHAT, family.reply, stop=("one",))
    assert (stopped.text, stopped.calls, stopped.stopped_by) == ("Sure, <b>", [], "one")


@pytest.mark.parametrize("name", ["hermes", "qwen_xml"])
@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "array", "uniqueItems": True, "minItems": 2}, "uniqueItems"),
        ({"type": "string", "pattern": "(?<!a)b"}, "pattern"),
    ],
)
def test_only_a_strict_tool_is_refused_for_a_keyword_we_cannot_enforce(name, schema, keyword):
    tool = Tool("odd", "", {"type": "object", "properties": {"a": schema}})
    assert (
        calls_of(fake_model(name).write(replace(CHAT, tools=(*TOOLS, tool)), FAMILIES[name].reply))
        == CALLS
    )
    with pytest.raises(RequestError) as refusal:
        fake_model(name).choice(replace(CHAT, tools=(SEARCH, replace(tool, strict=True))))
    assert all(word in refusal.value.failure.message for word in ("odd", keyword)), (
        refusal.value.failure
    )


EDIT = Tool(
    "edit",
    "",
    {
        "$ref": "#/$defs/edit",
        "$defs": {
            "mode": {"enum": ["fast", "safe"]},
            "edit": {
                "type": "object",
                "required": ["url"],
                "properties": {
                    "all": {"type": "boolean"},
                    "mode": {"$ref": "#/$defs/mode"},
                    "url": {"type": "string", "format": "uri", "minLength": 3},
                    "steps": {
                        "type": "array",
                        "items": {"type": "object", "properties": {"a": {"type": "string"}}},
                    },
                },
            },
        },
    },
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "hermes",
            '<tool_call>{"name": "edit", "arguments": {"url": "a:b", '
            '"steps": [{"a": "\\u00e9"}, {}], "mode": "safe", "all": true}}</tool_call>',
        ),
        (
            "qwen_xml",
            "Unclosed\n<tool_call>\n<function=edit>\n<parameter=url>\na:b\n</parameter>\n"
            '<parameter=steps>\n[{"a": "é"}, {}]\n</parameter>\n'
            "<parameter=mode>\nsafe\n</parameter>\n"
            "<parameter=all>\nTrue\n</parameter>\n</function>\n</tool_call>",
        ),
        (
            "gemma4",
            '<|tool_call>call:edit{all:true,mode:<|"|>safe<|"|>,'
            'steps:[{a:<|"|>é<|"|>},{}],url:<|"|>a:b<|"|>}<tool_call|>',
        ),
    ],
    ids=lambda value: value[:8],
)
def test_arguments_come_in_any_order_and_as_the_family_writes_them(name, text):
    chat = replace(CHAT, tools=(EDIT,))
    expected = {"url": "a:b", "steps": [{"a": "é"}, {}], "mode": "safe", "all": True}
    assert calls_of(fake_model(name).write(chat, text)) == [("edit", expected)]
    for wrong in (text.replace("a:b", "a"), text.replace("mode", "url")):
        assert fake_model(name).write(chat, wrong) is None


@pytest.mark.parametrize("name", ["hermes", "qwen_xml", "gemma4"])
def test_as_many_tools_as_an_agent_brings(name):
    def tool(number):
        return Tool(
            f"tool{number}",
            "",
            {"properties": {f"p{n}": {"type": "integer", "maximum": number + n} for n in range(6)}},
        )

    chat = replace(CHAT, tools=(*TOOLS, *map(tool, range(300))))
    plan = fake_model(name).planner.plan(chat, [1], constraint=None)
    assert plan.tools == list(chat.tools)
