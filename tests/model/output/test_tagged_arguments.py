"""Arguments that are written in tags or as in Python: their keys, strings and unions."""

import json
import random
from dataclasses import replace

import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Tool, ToolChoice
from deployments.model.output.grammar import compiler
from deployments.model.output.known_formats import GEMMA4
from tests.model.output.library_schemas import CASES
from tests.model.output.walks import validate
from tests.support.families import fake_model
from tests.support.replies import FakeModel, calls_of
from tests.support.templates import (
    QUESTION,
    TEMPLATES,
    THINKING,
    model_for,
    source_of,
    tokenizer_for,
    written_by,
)

QWEN = "Qwen3-Coder"
GEMMA = "google-gemma-4-31B-it"
TAGGED = [QWEN, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4", GEMMA]
STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NULL = {"type": "null"}


@pytest.fixture(autouse=True)
def patient_compiler(monkeypatch):
    """A busy machine must not make a grammar miss the deadline."""
    monkeypatch.setattr(compiler, "COMPILE_LIMIT_S", 300)


def object_of(properties, required=()):
    return {"type": "object", "properties": properties, "required": list(required)}


def any_of(*schemas):
    return {"anyOf": list(schemas)}


def chat_with(schema, strict=True):
    return Chat([QUESTION], tools=(Tool("f", "", schema, strict),), template_kwargs=THINKING)


def read_back(name, schema, arguments, strict=True):
    """The arguments that the client gets if the model writes these as its template does."""
    reasoning = "Hm." if TEMPLATES[name].reasoning_field else ""
    text = written_by(name, [Tool("f", "", object_of({}))], [("f", arguments)], reasoning=reasoning)
    reply = model_for(name).write(chat_with(schema, strict), text)
    return reply and calls_of(reply)[0][1]


# Each has a schema, values that fit it, and values that do not.
VALUES = {
    "pattern": (STRING | {"pattern": "^[a-z]+$"}, ["abc"], ["", "aB"]),
    "pattern within the text": (STRING | {"pattern": "b|^x$"}, ['a"b\n<c>', "x"], ["a", "xx"]),
    "look-ahead": (STRING | {"pattern": r"^(?=.*\d).{3,}$"}, ["ab1"], ["abc", "a1"]),
    "date": (STRING | {"format": "date"}, ["2024-02-29"], ["2023-02-29"]),
    "ipv6": (STRING | {"format": "ipv6"}, ["::", "1::2:3", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "uri": (STRING | {"format": "uri"}, ["https://a.b/c%20d?e#f", "mailto:a@b.c"], ["a b"]),
    "long limit": (STRING | {"minLength": 1, "maxLength": 5000}, ["a <b> </c>\n"], [""]),
    "short limit": (STRING | {"minLength": 2, "maxLength": 3}, ["ab", " a\n"], ["a", "abcd"]),
    "short text or null": (any_of(STRING | {"maxLength": 2}, NULL), [None, "no"], ["nul"]),
    "long text or null": (any_of(STRING | {"minLength": 8}, NULL), [None, "a" * 8], ["a"]),
    "pattern or number": (
        any_of(STRING | {"pattern": "^[0-9]+px$"}, INTEGER | {"maximum": 9}),
        ["5px", 5],
        [50, "px"],
    ),
    "one word or any text": (any_of({"const": "auto"}, STRING), ["auto", "apple", "autos"], []),
    "enum of several types": ({"enum": ["a", 1, None, True]}, ["a", 1, None, True], ["b", 2]),
    "enum with a length": (STRING | {"enum": ["a", "bbb"], "maxLength": 2}, ["a"], ["bbb"]),
    "allOf of one": ({"allOf": [STRING], "description": "A."}, ["a"], []),
    "union of constants": (STRING | any_of({"const": "a"}, {"const": "b"}), ["a", "b"], ["c"]),
    "counted list": (
        {"type": "array", "items": STRING, "minItems": 1, "maxItems": 2},
        [["a"], ["a", "b"]],
        [[], ["a", "b", "c"]],
    ),
    "free keys": ({"type": "object"}, [{"$ref": 1, "a b": {}}], []),
}


@pytest.mark.parametrize("name", TAGGED)
@pytest.mark.parametrize("case", VALUES)
def test_a_value_is_enforced_in_the_models_own_syntax(name, case):
    schema, good, bad = VALUES[case]
    for value in good:
        assert read_back(name, object_of({"v": schema}), {"v": value}) == {"v": value}
    for value in bad:
        assert read_back(name, object_of({"v": schema}), {"v": value}) is None, value


def test_a_format_is_enforced_in_a_tool_that_is_not_strict():
    schema = object_of({"v": STRING | {"format": "uuid"}})
    assert read_back(QWEN, schema, {"v": "a"}, strict=False) is None


def test_a_text_cannot_hide_its_closing_tag_in_a_pattern():
    schema = object_of({"v": STRING | {"pattern": "z"}})
    assert read_back(QWEN, schema, {"v": "a</parameter>z"}) is None


def test_a_pattern_with_flags_is_written_as_json():
    schema = object_of({"v": STRING | {"pattern": "(?i)^a$"}})
    assert read_back(QWEN, schema, {"v": '"A"'}) == {"v": "A"}


def test_every_librarys_schema_takes_its_sample_in_tags():
    for name, (schema, sample, _) in CASES.items():
        # The text of a decimal is a number too, which its schema also allows.
        expected = {"value": 1.5} if name == "pydantic-decimal" else sample
        assert read_back(QWEN, schema, sample) == expected, name


@pytest.mark.parametrize(
    ("name", "call", "equals"),
    [(GEMMA, "<|tool_call>call:f{%s}<tool_call|>", ":"), ("as in Python", "<run>f(%s)</run>", "=")],
)
def test_pydantics_schemas_take_their_samples_where_delimiters_show_types(name, call, equals):
    """A value that the model's own syntax cannot enforce must be written as JSON."""
    for case, (schema, sample, _) in CASES.items():
        if case.startswith("pydantic") and read_back(name, schema, sample) != sample:
            pairs = [key + equals + json.dumps(value) for key, value in sample.items()]
            reply = model_for(name).write(chat_with(schema), call % ",".join(pairs))
            assert reply and calls_of(reply) == [("f", sample)], case


@pytest.mark.parametrize("case", [each for each in VALUES if each != "free keys"])
def test_a_value_that_the_grammar_generates_is_valid(case):
    schema = object_of({"v": VALUES[case][0]}, ["v"])
    chat = replace(chat_with(schema), tool_choice=ToolChoice("required", parallel=False))
    model, chance = model_for(QWEN), random.Random(case)
    grammar = model.planner.plan(chat, [], None).grammar
    end = "\n</parameter>\n</function>\n</tool_call>"
    pieces = [*'abx019 \n<:/"[],-', "px", "null", "None", "True", "auto", "2024-02-2", end, end]
    tokens_of = {piece: model.tokenizer.encode(piece) for piece in pieces}
    finished = []
    for _ in range(10):
        text = "<tool_call>\n<function=f>\n<parameter=v>\n"
        matcher = grammar.deep_copy()
        matcher.consume_tokens(model.tokenizer.encode(text))
        for piece in chance.choices(pieces, k=300):
            token_ids = tokens_of[piece]
            if matcher.validate_tokens(token_ids) < len(token_ids):
                continue
            matcher.consume_tokens(token_ids)
            matcher.compute_bitmask()
            text += piece
            if text.endswith(end):
                break
        if matcher.is_accepting():
            finished.append(text)
    assert finished
    for text in finished:
        validate(model.write(chat, text).calls[0].arguments, schema)


@pytest.mark.parametrize(
    "schema",
    [
        CASES["pydantic-url"].schema["properties"]["value"],
        STRING | {"maxLength": 100_000},
        STRING | {"pattern": r"\S", "maxLength": 4000},
    ],
)
def test_a_long_limit_does_not_exhaust_the_lexer_of_a_real_vocabulary(schema):
    model = fake_model("qwen_xml")
    arguments = {"v": "https://example.com/a" + " <b>c</b>" * ("format" not in schema)}
    text = "</think>" + model.planner.markup.call_format.write([("f", arguments)])
    assert calls_of(model.write(chat_with(object_of({"v": schema})), text)) == [("f", arguments)]


@pytest.mark.parametrize("name", [*TAGGED, "as in Python"])
def test_a_key_may_hold_the_markup_that_ends_a_shorter_key(name):
    keys = ["a", "a:b", "a:b:c", "a>b", "a=b", "a b", "größe"]
    arguments = {key: index for index, key in enumerate(keys)}
    schema = object_of(dict.fromkeys(keys, INTEGER))
    assert read_back(name, schema, arguments) == arguments
    open_schema = object_of({"xml:lang": INTEGER}) | {"additionalProperties": True}
    assert read_back(name, open_schema, {"xml:lang": 1}) == {"xml:lang": 1}


def test_a_nested_key_that_holds_markup_is_written_as_json():
    chat = chat_with(object_of({"v": object_of({"xml:lang": INTEGER})}))
    call = "<|tool_call>call:f{v:VALUE}<tool_call|>"
    reply = model_for(GEMMA).write(chat, call.replace("VALUE", '{"xml:lang": 1}'))
    assert calls_of(reply) == [("f", {"v": {"xml:lang": 1}})]
    assert model_for(GEMMA).write(chat, call.replace("VALUE", "{xml:lang:1}")) is None


@pytest.mark.parametrize("key", ["", " a"])
def test_a_key_that_tags_cannot_show_is_never_written(key):
    properties = {key: INTEGER, "b": INTEGER}
    assert read_back(QWEN, object_of(properties), {"b": 1}) == {"b": 1}
    assert read_back(QWEN, object_of(properties), {key: 1}) is None
    with pytest.raises(RequestError, match="cannot write the key"):
        model_for(QWEN).choice(chat_with(object_of(properties, [key])))


@pytest.mark.parametrize("name", [QWEN, GEMMA, "as in Python"])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [object_of({"a": INTEGER}, "a"), object_of({"b": STRING}, "b")]},
        object_of({"a": INTEGER, "b": STRING})
        | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    ],
)
def test_a_one_of_whose_branches_differ_in_their_keys(name, strict, schema):
    for arguments in ({"a": 5}, {"b": "5"}):
        assert read_back(name, schema, arguments, strict) == arguments
    assert read_back(name, schema, {"a": 5, "b": "5"}, strict) is None


def test_lfm_may_leave_quotes_and_backslashes_unescaped_as_its_template_does():
    model = FakeModel(words=tokenizer_for(source_of("LFM2.5-Instruct"), ["<|tool_call_start|>"]))
    chat = chat_with(object_of({"a": STRING, "b": STRING}))
    for quote in "'\"":
        for value in ("it's", "the dogs' bowl", 'say "hi"', "", r"\d+\.", "'"):
            text = f"<|tool_call_start|>[f(a={quote}{value}{quote}, b='c')]<|tool_call_end|>"
            assert calls_of(model.write(chat, text)) == [("f", {"a": value, "b": "c"})]


def test_gemmas_nested_values_are_written_in_its_own_syntax():
    calls = [("f", {"v": [{"a": "b"}, 1]})]
    assert GEMMA4.write(calls) == '<|tool_call>call:f{v:[{a:<|"|>b<|"|>},1]}<tool_call|>'
