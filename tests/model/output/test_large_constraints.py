"""Constraints and tools of the largest documented sizes, from compiling to the reply's end."""

import json
import random
from dataclasses import replace

import jsonschema
import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Constraint, GenerationRequest, Text, Tool
from deployments.model.output.grammar import compiler, wide_objects
from deployments.model.output.grammar.checker import GrammarChecker
from tests.support.families import FAMILIES, SEARCH, TOOLS, fake_model
from tests.support.replies import allowed, step

CHAT = Chat([{"role": "user", "content": "Hi"}])
NAMES = [f"{word}_{number}" for number in range(2500) for word in ("red", "read", "é", "Z")]
NUMBER = {"type": "integer"}


@pytest.fixture(autouse=True)
def patient_compiler(monkeypatch):
    """A busy machine must not make a large grammar miss the deadline."""
    monkeypatch.setattr(compiler, "COMPILE_LIMIT_S", 300)


def object_of(names, **keywords):
    return {"type": "object", "properties": dict.fromkeys(names, NUMBER), **keywords}


def allows_value(schema, value):
    text = json.dumps(value, ensure_ascii=False)
    reply = fake_model("generic").write(CHAT, text, Constraint("json_schema", schema, "field"))
    return reply is not None and (reply.text, reply.finish_reason) == (text, "stop")


def refusal_of(kind, value):
    with pytest.raises(RequestError) as error:
        fake_model("generic").choice(CHAT, Constraint(kind, value, "field"))
    assert error.value.failure.code == "unsupported_constraint"
    return error.value.failure.message


def reply_with_tools(family, tools, calls):
    """The tools are left out of the prompt, for which the model's context is too short."""
    model = fake_model(family)
    with pytest.MonkeyPatch.context() as patch:
        encode = model.encoder.encode
        patch.setattr(model.encoder, "encode", lambda _, limit: encode(CHAT, limit))
        return model.write(replace(CHAT, tools=tools), FAMILIES[family].reasoning + calls)


def test_a_choice_of_ten_thousand():
    choice = Constraint("choice", ["", *NAMES[1:]], "choice")
    for text in ("", "red_1", "é_777", NAMES[-1]):
        reply = fake_model("generic").write(CHAT, text, choice)
        assert (reply.text, reply.finish_reason) == (text, "stop")
    for text in ("red_", "red_0", "red_x"):
        assert fake_model("generic").write(CHAT, text, choice) is None


@pytest.mark.parametrize("value_of", [str, lambda name: [name]], ids=["strings", "arrays"])
def test_an_enum_of_ten_thousand(value_of):
    schema = {"enum": [value_of(name) for name in NAMES]}
    assert allows_value(schema, value_of(NAMES[-1]))
    assert not allows_value(schema, value_of("red_2500"))


def test_an_object_of_ten_thousand_optional_properties():
    schema = object_of(NAMES)
    assert allows_value(schema, {})
    assert allows_value(schema, dict.fromkeys(NAMES[::1111], 1))
    assert not allows_value(schema, {NAMES[5]: "text"})
    assert not allows_value(schema, {NAMES[5]: 1, NAMES[4]: 1})


def test_ten_thousand_required_properties_can_all_be_written():
    model = fake_model("generic")
    constraint = Constraint("json_schema", object_of(NAMES, required=NAMES), "field")
    matcher = model.planner.plan([], [], constraint).grammar.deep_copy()
    *token_ids, closing = model.tokenizer.encode(
        json.dumps(dict.fromkeys(NAMES, 1), ensure_ascii=False)
    )
    assert matcher.deep_copy().validate_tokens([*token_ids[:6], closing]) == 6
    assert matcher.consume_tokens(token_ids)
    assert matcher.compute_logit_bias()[closing]
    assert matcher.consume_token(closing)
    assert matcher.is_accepting()


def test_a_wide_object_within_others():
    schema = {
        "type": "object",
        "properties": {"rows": {"type": "array", "items": {"$ref": "#/$defs/row"}}},
        "$defs": {
            "row": {"anyOf": [{"$ref": "#/$defs/wide"}, {"type": "null"}]},
            "wide": {"properties": {name: {"$ref": "#/$defs/small"} for name in NAMES[:3000]}},
            "small": {"type": "integer", "maximum": 5},
        },
    }
    assert allows_value(schema, {"rows": [{"red_0": 1, "Z_700": 5}, None, {}]})
    assert not allows_value(schema, {"rows": [{"red_0": 6}]})


def test_a_wide_object_that_only_llguidance_can_write():
    schema = object_of(NAMES[:1000], patternProperties={"^x": NUMBER})
    assert allows_value(schema, {"red_0": 1, "read_0": 2, "Z_249": 3, "xy": 4})


@pytest.mark.parametrize("seed", range(12))
def test_random_replies_to_a_wide_schema_are_valid(seed, monkeypatch):
    monkeypatch.setattr(wide_objects, "_WIDE_OPTIONAL_PROPERTIES", 2)
    monkeypatch.setattr(wide_objects, "_KEYS_PER_RULE", 2)
    rng = random.Random(seed)
    names = rng.sample(["", "a", "ab", "abc", "abd", "b", 'b"', "b\\", "é", "éa", "c/d", "\n"], 10)
    kinds = [{"type": "boolean"}, {"enum": ["x", 1]}, {"$ref": "#/$defs/none"}]
    schema = {
        "properties": {name: rng.choice(kinds) for name in names} | {"never": False},
        "required": rng.sample(names, seed % 4),
        "$defs": {"none": {"type": "null"}},
    }
    for _ in range(4):
        choice = fake_model("generic").choice(CHAT, Constraint("json_schema", schema, "field"))
        reply = step(choice, rng.choice(allowed(choice)))
        while not reply.finish_reason:
            reply.extend(step(choice, rng.choice(allowed(choice))))
        jsonschema.validate(json.loads(reply.text), schema)
        keys = [key for key, _ in json.loads(reply.text, object_pairs_hook=list)]
        assert keys == [name for name in names if name in keys]
    values = {json.dumps(kind): value for kind, value in zip(kinds, [True, 1, None], strict=True)}
    written = [name for name in names if name in schema["required"] or rng.random() < 0.5]
    wanted = {name: values[json.dumps(schema["properties"][name])] for name in written}
    assert allows_value(schema, wanted)


@pytest.mark.parametrize("family", ["hermes", "qwen_xml", "gemma4"])
def test_a_tool_with_a_large_enum_and_many_properties(family):
    properties = SEARCH.parameters["properties"] | {"order": {"enum": [*NAMES[1:], "old"]}}
    parameters = SEARCH.parameters | {
        "properties": properties | dict.fromkeys(NAMES[:3000], NUMBER)
    }
    tools = (replace(SEARCH, parameters=parameters, strict=False), TOOLS[1])
    calls = FAMILIES[family].calls
    assert reply_with_tools(family, tools, calls).finish_reason == "tool_calls"
    assert reply_with_tools(family, tools, calls.replace("old", "older")) is None


@pytest.mark.parametrize("family", ["qwen_xml", "gemma4"])
@pytest.mark.parametrize(("count", "is_enforced"), [(64 + 256 - 5, True), (1000, False)])
def test_a_tool_with_too_many_different_properties_is_relaxed(family, count, is_enforced):
    others = {name: NUMBER | {"maximum": index} for index, name in enumerate(NAMES[:count])}
    parameters = SEARCH.parameters | {"properties": SEARCH.parameters["properties"] | others}
    tools = (replace(SEARCH, parameters=parameters, strict=False), TOOLS[1])
    plan = fake_model(family).planner.plan(replace(CHAT, tools=tools), [1], constraint=None)
    assert plan.tools[0].parameters == (parameters if is_enforced else {})
    if is_enforced:
        reply = reply_with_tools(family, tools, FAMILIES[family].calls)
        assert reply.finish_reason == "tool_calls"


@pytest.mark.parametrize("family", ["hermes", "qwen_xml"])
def test_the_most_tools_that_a_request_may_have(family):
    others = [Tool(name, "", object_of(f"{name}{letter}" for letter in "abcd")) for name in NAMES]
    reply = reply_with_tools(family, (*others[:510], *TOOLS), FAMILIES[family].calls)
    assert [call.name for call in reply.calls] == ["search", "search_news"]


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("json_schema", object_of([*NAMES, "more"]), "10001 properties, but the limit is 10000"),
        ("json_schema", {"allOf": [object_of(NAMES[:1001])]}, "1001 optional properties"),
        ("json_schema", {"enum": [[n] for n in range(10_001)]}, "10001 arrays or objects"),
        ("json_schema", {"anyOf": [object_of("a")] * 10_001}, "10001 arrays or objects"),
        ("choice", ["a" * 2**20, "b" * 2**20], "longer than 2097152 characters"),
    ],
    ids=["properties", "optional", "enum", "anyOf", "characters"],
)
def test_what_is_past_a_limit_is_refused_before_compiling(kind, value, words, monkeypatch):
    monkeypatch.setattr(GrammarChecker, "check", lambda *_: pytest.fail("compiled"))
    assert words in refusal_of(kind, value)


def test_a_limit_within_llguidance_is_explained():
    grammar = "start: " + " | ".join(f'"{number}"' for number in range(2500))
    with pytest.raises(RequestError) as error:
        fake_model("generic").write(CHAT, "12", Constraint("grammar", grammar, "grammar"))
    assert "too many alternatives" in error.value.failure.message
    assert "row" not in error.value.failure.message


def test_a_grammar_is_written_once_for_all_of_a_requests_prompts(monkeypatch):
    written = []
    write_grammar = compiler.write_grammar

    def counted(*arguments, **options):
        written.append(arguments)
        return write_grammar(*arguments, **options)

    monkeypatch.setattr(compiler, "write_grammar", counted)
    request = GenerationRequest([Text("Say"), [5]] * 10, constraint=Constraint("regex", "a", "x"))
    assert all(plan.structure.grammar for plan in fake_model("generic").plans(request))
    assert len(written) == 1
