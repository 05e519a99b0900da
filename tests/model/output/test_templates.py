"""Each chat template's own calls: what it writes is read back, and what is generated parses."""

import logging
import random
from dataclasses import replace
from itertools import pairwise

import jsonschema
import pytest

from deployments.contracts.events import Delta
from deployments.contracts.requests import Chat, Constraint, Tool, ToolChoice
from deployments.ingress.api.common.chats import template_call
from deployments.model.output.reply import ReplyParser
from tests.support import needs
from tests.support.replies import FakeModel, calls_of, random_reply, step
from tests.support.templates import (
    QUESTION,
    REAL,
    TEMPLATES,
    THINKING,
    WRITE_CALLS,
    model_for,
    source_of,
    tokenizer_for,
    written_by,
)


def described(schema_type, **keywords):
    return {"type": schema_type, "description": "A value.", **keywords}


def object_of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


STEP = object_of(["on"], on=described("boolean"), note=described("string"))
PARAMETERS = object_of(
    ["text"],
    text=described("string"),
    count=described("integer", minimum=-99, maximum=99),
    ratio=described("number"),
    sure=described("boolean"),
    mode=described("string", enum=["fast", "it's safe"]),
    maybe=described(["integer", "null"]),
    words=described("array", items={"type": "string"}),
    steps=described("array", items=STEP),
    extra=described("object"),
)
TOOLS = (
    Tool("edit", "Edits.", PARAMETERS),
    Tool("edit.all-2", "Edits all.", object_of(text=described("string"))),
    Tool("edit_nothing", "Rests.", object_of()),
)
# Some templates cannot list such schemas. The model's prompt then has simpler ones.
PLAIN_TOOLS = [replace(tool, parameters=object_of()) for tool in TOOLS]
CHAT = Chat([QUESTION], tools=TOOLS, template_kwargs=THINKING)
PIECES = [*"ab \n\t\"'\\<>{}[](),:=&/é🦩5", "true", "None", "</x>", "\u200b"]


def random_text(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(8)))


def random_json(chance, depth=0):
    values = [chance.randint(-9, 9), chance.random() < 0.5, None, 0.5, random_text(chance)]
    if depth < 6 and chance.random() < 0.6:
        values = [[random_json(chance, depth + 1)], {"k": random_json(chance, depth + 1)}]
    return chance.choice(values)


def random_call(chance):
    tool = chance.choice([TOOLS[0], *TOOLS])
    values = {
        "text": random_text(chance),
        "count": chance.randint(-99, 99),
        "ratio": chance.choice([0.25, -3.0, 1e-07, 12]),
        "sure": chance.random() < 0.5,
        "mode": chance.choice(["fast", "it's safe"]),
        "maybe": chance.choice([None, 7]),
        "words": [random_text(chance) for _ in range(chance.randrange(3))],
        "steps": [{"on": True, "note": random_text(chance)}, {"on": False}][: chance.randrange(3)],
        "extra": {"any_key": random_json(chance)},
    }
    names = list(tool.parameters["properties"])
    chosen = {*chance.sample(names, chance.randint(0, len(names))), *tool.parameters["required"]}
    return tool.name, {name: values[name] for name in chance.sample(sorted(chosen), len(chosen))}


def read_in_pieces(model, chat, text, chance):
    plan = model.planner.plan(chat, model.encode(chat), constraint=None)
    parser = ReplyParser(model.planner, plan, continues_prompt=False)
    edges = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(60)))
    whole = Delta(0)
    for start, end in pairwise([0, *edges, len(text)]):
        delta = Delta(0)
        parser.parse_text(text[start:end], delta)
        whole.extend(delta)
    parser.finish(whole, cut_short=False)
    return whole


def test_every_real_template_is_listed():
    folder = needs.spec("chat-templates/LICENSE").parent
    assert {path.stem for path in folder.glob("*.jinja")} >= REAL.keys()


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_format_is_found(name):
    assert model_for(name).planner.markup.tool_format == TEMPLATES[name].tool_format


@pytest.mark.parametrize("name", WRITE_CALLS)
def test_random_calls_come_back_streamed_and_under_the_grammar(name):
    template = TEMPLATES[name]
    model = model_for(name)
    chance = random.Random(name)
    for _ in range(8):
        calls = [random_call(chance) for _ in range(chance.randint(1, template.most_calls))]
        reasoning = chance.choice(["", "Hm, so."]) if template.reasoning_field else ""
        text = written_by(name, PLAIN_TOOLS, calls, reasoning=reasoning)
        streamed = read_in_pieces(model, CHAT, text, chance)
        whole = model.write(CHAT, text)
        assert whole is not None, text
        assert whole.finish_reason == "tool_calls"
        for reply in (streamed, whole):
            assert (calls_of(reply), reply.reasoning, reply.text) == (calls, reasoning, ""), text


@pytest.mark.parametrize("name", WRITE_CALLS)
def test_a_required_call_may_be_written_as_the_template_does(name):
    calls = [("edit", {"text": "a", "count": 5})]
    reasoning = "Hm." if TEMPLATES[name].reasoning_field else ""
    text = written_by(name, PLAIN_TOOLS, calls, reasoning=reasoning)
    required = replace(CHAT, tool_choice=ToolChoice("required"))
    reply = model_for(name).write(required, text)
    assert (calls_of(reply), reply.reasoning, reply.text) == (calls, reasoning, "")
    assert model_for(name).write(required, text.replace("5", "500")) is None


@pytest.mark.parametrize("name", TEMPLATES)
def test_what_the_grammar_generates_parses_and_is_valid(name):
    chance = random.Random(name)
    schemas = {tool.name: tool.parameters for tool in TOOLS}
    for names in (None, frozenset(["edit"]), frozenset(["edit"])):
        choice = ToolChoice("required", names, parallel=names is None)
        reply = random_reply(model_for(name), replace(CHAT, tool_choice=choice), chance)
        assert (reply.finish_reason, reply.text) == ("tool_calls", "")
        for called, arguments in calls_of(reply):
            jsonschema.validate(arguments, schemas[called])


@pytest.mark.parametrize("name", WRITE_CALLS)
def test_an_answer_has_no_markup_with_tools_without_them_or_under_a_constraint(name):
    text = written_by(name, PLAIN_TOOLS, text="Yes", reasoning="")
    text = text.removesuffix("<|return|>").removesuffix("<turn|>\n")
    yes_or_no = Constraint("choice", ["Yes", "No"], "choice")
    for chat in (CHAT, replace(CHAT, tools=())):
        assert model_for(name).write(chat, text).text.strip() == "Yes"
    for chat in (CHAT, replace(CHAT, tools=())):
        # A grammar leaves no room for a line break before the answer.
        tight = text.replace("\nYes", "Yes").replace("\nYes", "Yes")
        assert model_for(name).write(chat, tight, yes_or_no).text == "Yes"


@pytest.mark.parametrize("name", WRITE_CALLS)
def test_text_before_a_call_is_kept(name):
    calls = [("edit_nothing", {})]
    text = written_by(name, PLAIN_TOOLS, calls, text="One moment.")
    # Gemma's template takes the text for what the model says after the result.
    text = text.removesuffix("One moment.")
    reply = model_for(name).write(CHAT, text)
    if name == "no marker at all":
        assert (reply.text, reply.calls) == (text, [])
    else:
        assert calls_of(reply) == calls
        assert (reply.reasoning + reply.text).strip() == "One moment." * ("One moment." in text)


@pytest.mark.parametrize("name", REAL)
def test_the_token_that_ends_the_templates_turns_ends_a_reply(name):
    model = model_for(name)
    choice = model.choice(CHAT)
    assert step(choice, model.tokenizer.convert_tokens_to_ids(REAL[name].end)).finish_reason


def test_an_end_of_turn_that_is_no_token_is_a_stop_string():
    source = source_of("the name as a key").replace("<|im_end|>", "</turn>")
    reply = FakeModel(words=tokenizer_for(source)).write(CHAT, "Yes</turn> and more")
    assert (reply.text, reply.stopped_by) == ("Yes", "</turn>")


def template_whose_turn_is(turn, call="", opening=""):
    return (
        "{{ tools | tojson }}{% for m in messages %}<|from|>{{ m.role }}\n"
        "{% if m.role != 'assistant' %}{{ m.content }}<|im_end|>{% else %}"
        "{% set f = m.tool_calls[0].function if m.tool_calls else none %}"
        + turn.replace("CALL", "{% if f %}" + call + "{% endif %}")
        + "{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|from|>assistant\n" + opening + "{% endif %}"
    )


ACT = "<|act|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|done|>"
SAY = "{% if m.content %}<|say|>{{ m.content }}<|done|>{% endif %}"


def test_a_marker_between_a_text_and_its_call_ends_no_reply():
    model = FakeModel(words=tokenizer_for(template_whose_turn_is(SAY + "CALL<|over|>", ACT)))
    reply = model.write(CHAT, "<|say|>Wait.<|done|><|act|>edit_nothing<|with|>{}<|done|><|over|>")
    assert (reply.text, calls_of(reply)) == ("Wait.", [("edit_nothing", {})])


@pytest.mark.parametrize(
    ("opener", "closer", "tokens"),
    [
        ("◁use▷", "◁/use▷", ["◁use▷", "◁/use▷"]),
        ("[[call]]", "[[/call]]", []),
        ("```tool\n", "```", []),
    ],
)
def test_a_call_whose_marker_is_no_tag_may_follow_text(opener, closer, tokens):
    call = opener + "{{ f.name }} {{ f.arguments | tojson }}" + closer
    source = template_whose_turn_is("{{ m.content }}CALL<|over|>", call)
    model = FakeModel(words=tokenizer_for(source, tokens))
    reply = model.write(CHAT, f"Wait.\n{opener}edit_nothing {{}}{closer}")
    assert (reply.text, calls_of(reply)) == ("Wait.", [("edit_nothing", {})])


def test_a_marker_that_closes_the_reasoning_of_a_prompt_ends_no_reply():
    empty_reasoning = "{% if not enable_thinking %}<|muse|><|done|>{% endif %}"
    source = template_whose_turn_is(SAY + "<|over|>", opening=empty_reasoning)
    model = FakeModel(words=tokenizer_for(source))
    assert model.encoder.template.end_ids == {model.tokenizer.convert_tokens_to_ids("<|over|>")}


@pytest.mark.parametrize("other_part", ["thought", "content"])
def test_a_call_may_open_with_the_same_marker_as_another_part(other_part):
    part = "{% if m.PART %}<|part|><|say|>{{ m.PART }}<|done|>{% endif %}".replace(
        "PART", other_part
    )
    text = "" if other_part == "content" else "{{ m.content }}"
    source = template_whose_turn_is(part + text + "CALL<|over|>", ACT.replace("act", "part"))
    reply = FakeModel(words=tokenizer_for(source)).write(
        CHAT, "<|part|>edit_nothing<|with|>{}<|done|>"
    )
    assert calls_of(reply) == [("edit_nothing", {})]


def test_reasoning_that_opens_again_after_its_budget_is_led_into_the_answer():
    model = model_for("openai-gpt-oss-120b")
    again = f"<|channel|>analysis<|message|>{NEXT}" * 2
    answer = model.write(CHAT, again + "<|channel|>final<|message|>Hi", thinking_budget=0)
    assert answer.text == "Hi"
    assert model.write(CHAT, again * 2, thinking_budget=0) is None


CALL = {
    "role": "assistant",
    "content": "Let me see.",
    "reasoning_content": "Hm.",
    "tool_calls": [
        template_call("call_a", "edit", '{"text": "first"}'),
        template_call("call_b", "edit_nothing", "{"),
    ],
}
RESULTS = [
    {"role": "tool", "tool_call_id": "call_a", "content": "Result one"},
    {"role": "tool", "tool_call_id": "call_b", "content": "Result two"},
]
RULES = {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize(
    "messages",
    [
        [RULES, QUESTION, CALL, *RESULTS],
        [RULES, CALL, *RESULTS],
        [RULES, QUESTION, CALL, *RESULTS, QUESTION],
        [RULES, RESULTS[0], QUESTION, CALL, RESULTS[1]],
    ],
    ids=["a loop", "no user turn", "the user interrupts", "cut off at the front"],
)
def test_every_history_reaches_the_model(name, messages):
    prompt = model_for(name).prompt(replace(CHAT, messages=messages))
    for text in ("Be brief.", "Result one", "Result two", "Edits all."):
        assert text in prompt
    assert "first" in prompt or messages[1]["role"] == "tool"


def test_kimi_gets_ids_that_name_the_tool():
    chat = replace(CHAT, messages=[QUESTION, CALL, *RESULTS])
    assert "Return of functions.edit_nothing:1" in model_for("moonshotai-Kimi-K2").prompt(chat)


def test_a_template_that_writes_calls_but_lists_no_tools_gets_a_prompt_in_its_own_syntax():
    prompt = model_for("deepseek-ai-DeepSeek-V3.1").prompt(CHAT)
    assert 'function_name<\uff5ctool▁sep\uff5c>{"parameter": "value"}' in prompt


@pytest.mark.parametrize(
    ("call", "in_history"),
    [
        ("{{ f.name + ' ' + f.arguments }}", '<do>edit {"text": "first"}</do>'),
        ("{{ c.id }} {{ f.arguments | tojson }}", '<do>functions.edit:0 {"text": "first"}</do>'),
    ],
    ids=["arguments as text", "the name only in the id"],
)
def test_a_template_that_wants_calls_in_another_shape(call, in_history):
    source = source_of("an id first, and the name twice")
    start = source.index("<do>") + len("<do>")
    model = FakeModel(words=tokenizer_for(source[:start] + call + source[source.index("</do>") :]))
    assert in_history in model.prompt(replace(CHAT, messages=[QUESTION, CALL, *RESULTS]))
    assert calls_of(model.write(CHAT, in_history)) == [("edit", {"text": "first"})]


def test_a_syntax_that_does_not_read_back_falls_back_visibly(caplog):
    source = source_of("CDATA where it is needed").replace("<![CDATA[{{ v }}]]>", "{{ v | e }}")
    with caplog.at_level(logging.WARNING):
        model = FakeModel(words=tokenizer_for(source))
    assert model.planner.markup.tool_format == "generic"
    assert "no syntax of calls could be learned" in caplog.text
    reply = model.write(CHAT, '<tool_call>[{"name": "edit_nothing", "arguments": {}}]</tool_call>')
    assert calls_of(reply) == [("edit_nothing", {})]


def test_a_model_whose_tokens_show_its_syntax_although_its_template_does_not():
    words = tokenizer_for(source_of("LFM2.5-Instruct"), ["<|tool_call_start|>"])
    model = FakeModel(words=words, context=16384)
    call = "<|tool_call_start|>[edit(text='first')"
    assert call in model.prompt(replace(CHAT, messages=[QUESTION, CALL, *RESULTS]))
    reply = model.write(CHAT, call + "]<|tool_call_end|>")
    assert calls_of(reply) == [("edit", {"text": "first"})]


NEXT = "<|end|><|start|>assistant"
THOUGHT = "<|channel|>analysis<|message|>Hm."


@pytest.mark.parametrize(
    ("before", "header", "reasoning", "text"),
    [
        ("", "<|channel|>commentary to=functions.edit <|constrain|>json", "", ""),
        (THOUGHT + NEXT, "<|channel|>commentary to=functions.edit json", "Hm.", ""),
        ((THOUGHT + NEXT) * 2, "<|channel|>analysis to=functions.edit code", "Hm.Hm.", ""),
        (
            f"{THOUGHT}{NEXT}<|channel|>commentary<|message|>On it.{NEXT}",
            " to=functions.edit<|channel|>commentary",
            *("Hm.", "On it."),
        ),
    ],
)
def test_gpt_oss_may_order_a_header_as_its_template_never_does(before, header, reasoning, text):
    written = f'{before}{header}<|message|>{{"text": "a"}}<|call|>'
    reply = model_for("openai-gpt-oss-120b").write(CHAT, written)
    assert (reply.reasoning, reply.text) == (reasoning, text)
    assert calls_of(reply) == [("edit", {"text": "a"})]


def kind_with(kind, value):
    return object_of(["kind", "value"], kind={"const": kind}, value=value)


@pytest.mark.parametrize(
    "name", ["Qwen3-Coder", "ByteDance-Seed-OSS", "deepseek-ai-DeepSeek-V4", "as in Python"]
)
@pytest.mark.parametrize("strict", [False, True])
def test_types_behind_a_combinator(name, strict):
    shapes = [kind_with("count", {"type": "integer"}), kind_with("label", {"type": "string"})]
    either = {"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 9}, STEP]}
    tools = (
        Tool("one_of", "", {"type": "object", "oneOf": shapes}, strict),
        Tool("all_of", "", {"allOf": [object_of(a={"type": "integer"}), object_of(b=either)]}),
        Tool("any", "", object_of(value={}), strict),
    )
    chat = replace(CHAT, tools=tools)
    calls = [
        ("one_of", {"kind": "count", "value": 5}),
        ("one_of", {"kind": "label", "value": "5"}),
        ("one_of", {"value": "5", "kind": "label"}),
        *(("all_of", {"a": 1, "b": b}) for b in (5, "50", "five", {"on": True})),
        *(("any", {"value": value}) for value in (5, None, False, "a 'b'", [1, "c"])),
    ]
    thought = "Hm." if TEMPLATES[name].reasoning_field else ""
    reply = model_for(name).write(chat, written_by(name, PLAIN_TOOLS, calls, reasoning=thought))
    assert calls_of(reply) == calls
    wrong = written_by(name, PLAIN_TOOLS, [("one_of", {"kind": "count", "value": "x"})])
    assert model_for(name).write(chat, wrong) is None

    chance = random.Random(0)
    schemas = {tool.name: tool.parameters for tool in tools}
    for _ in range(8):
        required = replace(chat, tool_choice=ToolChoice("required", parallel=False))
        for called, arguments in calls_of(random_reply(model_for(name), required, chance)):
            jsonschema.validate(arguments, schemas[called])
