"""Schemas that libraries and people write: every reply fits, and valid values can be written."""

import itertools
import json
import random
import re
from dataclasses import replace

import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Constraint, Tool, ToolChoice
from deployments.model.output.grammar import compiler
from deployments.model.output.rewriting.patterns import one_plain_pattern, opposite, words_of
from deployments.model.output.rewriting.rewrite import rewrite_schema
from deployments.model.output.sets import SetFilter
from tests.model.output.library_schemas import CASES
from tests.model.output.walks import random_reply, validate
from tests.support.families import fake_model
from tests.support.replies import step

CHAT = Chat([{"role": "user", "content": "Hi"}])
INTEGER = {"type": "integer"}
STRING = {"type": "string"}
SET = {"type": "array", "uniqueItems": True}
WALKS = 2


@pytest.fixture(autouse=True)
def patient_compiler(monkeypatch):
    """A busy machine must not make a grammar miss the deadline."""
    monkeypatch.setattr(compiler, "COMPILE_LIMIT_S", 300)


def as_format(schema):
    return Constraint("json_schema", schema, "response_format")


def with_tool(schema, strict):
    tool = Tool("f", "", schema, strict=strict)
    return replace(CHAT, tools=(tool,), tool_choice=ToolChoice("required", parallel=False))


def written(schema, text, **sampling):
    """What the client gets if the model writes this text, or None if the model cannot."""
    reply = fake_model("generic").write(CHAT, text, as_format(schema), **sampling)
    return reply and reply.text


def called(schema, arguments, strict):
    text = f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>'
    reply = fake_model("hermes").write(with_tool(schema, strict), text)
    return reply and reply.calls[0].arguments


def object_of(required=(), closed=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": False} if closed else schema


@pytest.mark.parametrize("name", CASES)
def test_a_librarys_schema_is_enforced_on_a_reply(name):
    schema, sample, judge = CASES[name]
    text = json.dumps(sample, ensure_ascii=False)
    assert written(schema, text) == text
    model, rng = fake_model("generic"), random.Random(name)
    for _ in range(WALKS):
        reply = random_reply(model, model.choice(CHAT, as_format(schema)), rng, sample)
        validate(reply.text, schema)
        if judge:
            judge.model_validate_json(reply.text)


@pytest.mark.parametrize("name", CASES)
def test_a_librarys_schema_is_enforced_on_a_call(name):
    """A strict tool would be refused if less were enforced, so only the other needs a walk."""
    schema, sample, _ = CASES[name]
    assert json.loads(called(schema, json.dumps(sample, ensure_ascii=False), strict=True)) == sample
    model = fake_model("hermes")
    choice = model.choice(with_tool(schema, strict=False))
    for token in model.tokenizer.encode("<tool_call>"):
        step(choice, token)
    (call,) = random_reply(model, choice, random.Random(name), sample).calls
    validate(call.arguments, schema)


KEY_A = {"patternProperties": {"^a$": INTEGER}, "additionalProperties": False}
ENDLESS = {"type": "array", "items": {"$ref": "#/$defs/endless"}, "minItems": 1}
# pydantic 2.12 writes this for a Decimal of five digits, two of them after the point.
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"
# Earlier versions of zod 4 write this.
EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[a-z]+$"
)
# Each has a schema, values that fit it, and values that do not.
KEYWORDS = {
    "spent pattern": (object_of(a={"minimum": 1}) | KEY_A, [{"a": 1}, {}], [{"a": 0}, {"a": "x"}]),
    "pattern spent by required": (object_of("a") | KEY_A, [{"a": 1}], [{}]),
    "pattern spent by allOf": ({"allOf": [object_of("a", a={}), KEY_A]}, [{"a": 1}], [{"b": 1}]),
    "spent names": (
        object_of("ab") | {"propertyNames": {"pattern": "^[ab]$"}},
        [{"a": 1, "b": 2}],
        [{"a": 1, "b": 2, "c": 3}],
    ),
    "endless property": (
        object_of(closed=True, a={"$ref": "#/$defs/endless"}) | {"$defs": {"endless": ENDLESS}},
        [{}],
        [{"a": []}],
    ),
    "names and listed properties": (
        object_of(a=STRING, B=STRING)
        | {"propertyNames": {"pattern": "^[a-z]", "maxLength": 2}, "additionalProperties": INTEGER},
        [{"a": "x", "b1": 1}],
        [{"B": "x"}, {"abc": 1}, {"b": "x"}],
    ),
    "names with a format": (
        {"type": "object", "propertyNames": {"format": "duration"}},
        [{"P1DT2H": 1}],
        [{"P": 1}],
    ),
    "one key at least": (
        {"type": "object", "additionalProperties": INTEGER, "minProperties": 1},
        [{"a": 1}],
        [{}],
    ),
    "names from a union": (
        {"type": "object", "propertyNames": {"anyOf": [{"const": "a"}, {"pattern": "^x"}]}},
        [{"x1": 1, "a": 2}],
        [{"b": 1}],
    ),
    "either key": (
        object_of(closed=True, a=INTEGER, b=INTEGER)
        | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "overlapping ranges": (
        {"oneOf": [INTEGER | {"maximum": 5}, INTEGER | {"minimum": 3}]},
        [2, 6],
        [3, 5],
    ),
    "overlapping strings": ({"oneOf": [STRING, {"enum": ["a", None]}]}, ["ab", None], ["a"]),
    "overlapping objects": (
        {"oneOf": [object_of(closed=True, a=INTEGER), object_of(closed=True, b=INTEGER)]},
        [{"a": 1}, {"b": 1}],
        [{}],
    ),
    "not": ({"not": {"enum": ["a", 1, True]}}, ["b", 2, False, None], ["a", 1, True]),
    "if": (
        object_of("a", closed=True, a={"type": "boolean"}, b=INTEGER)
        | {"if": {"properties": {"a": {"const": True}}}, "then": {"required": ["b"]}},
        [{"a": False}, {"a": True, "b": 1}],
        [{"a": True}],
    ),
    "dependency": (
        object_of(closed=True, a=INTEGER, b=INTEGER) | {"dependentRequired": {"a": ["b"]}},
        [{"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "decimal": (STRING | {"pattern": DECIMAL + "$"}, ["-123.45", ".5"], ["+", "1234", "1.234"]),
    "email": (STRING | {"pattern": EMAIL}, ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    "javascript": (STRING | {"pattern": r"^[[a]{b}\<$"}, ["[{b}<"], ["ab<"]),
    "date": (STRING | {"format": "date"}, ["2000-02-29"], ["1900-02-29", "0000-01-01"]),
    "unknown format": (STRING | {"format": "riddle", "maxLength": 3}, ["any"], ["more"]),
    "small range": (
        {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
        [0.25, 0.5],
        [0, 0.0, 0.6],
    ),
    "reference into a union": (
        object_of("b", a={"oneOf": [INTEGER, STRING]}, b={"$ref": "#/properties/a/oneOf/1"}),
        [{"b": "x"}],
        [{"b": 1}],
    ),
    "anchor": (
        {"$id": "urn:a", "$ref": "#here", "$defs": {"a": INTEGER | {"$anchor": "here"}}},
        [1],
        ["x"],
    ),
}


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_keyword_is_enforced_and_every_reply_can_end(name):
    schema, good, bad = KEYWORDS[name]
    for text in map(json.dumps, good):
        assert written(schema, text) == text
    for text in map(json.dumps, bad):
        assert written(schema, text) is None, text
    model, rng = fake_model("generic"), random.Random(name)
    for _ in range(10):
        validate(random_reply(model, model.choice(CHAT, as_format(schema)), rng).text, schema)


@pytest.mark.parametrize(
    ("name", "beginning"),
    [
        ("spent pattern", '{"a": 1,'),
        ("pattern spent by required", '{"a": 1,'),
        ("pattern spent by allOf", '{"a": 1,'),
        ("spent names", '{"a": 1, "b": 2,'),
        ("endless property", '{"a": ['),
    ],
)
def test_a_reply_cannot_enter_a_dead_end(name, beginning):
    model = fake_model("generic")
    matcher = model.planner.plan([], [], as_format(KEYWORDS[name][0])).grammar.deep_copy()
    token_ids = model.tokenizer.encode(beginning)
    assert matcher.validate_tokens(token_ids) < len(token_ids)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"anyOf": [SET, {"type": "array", "minItems": 2}]}, "uniqueItems"),
        (SET | {"prefixItems": [INTEGER, INTEGER]}, "uniqueItems"),
        (SET | {"items": {"enum": [1, 1.0]}, "minItems": 2}, "no text"),
        ({"const": 2**53 + 1}, "too large"),
        (INTEGER | {"minimum": 10**400}, "minimum"),
        ({"propertyNames": {"not": {"multipleOf": 2}}}, "propertyNames"),
        ({"type": "object", "additionalProperties": INTEGER, "minProperties": 2}, "minProperties"),
        (STRING | {"pattern": "^(?!.*a.{30}$)"}, "too complex"),
        (STRING | {"pattern": "^(?!((a{999}){999}){999})"}, "too complex"),
        (SET | {"const": [1, 1]}, "uniqueItems"),
        ({"dependentRequired": {"a": {"pattern": 5}}}, "dependentRequired"),
        ({"properties": []}, "properties"),
        ({"$ref": "#/$defs/endless", "$defs": {"endless": ENDLESS}}, "no text"),
    ],
)
def test_what_cannot_be_enforced_is_refused_before_any_token(schema, words):
    with pytest.raises(RequestError) as refusal:
        fake_model("generic").choice(CHAT, as_format(schema))
    assert refusal.value.failure.code == "unsupported_constraint"
    assert words in refusal.value.failure.message


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!ab)(?=.*c).{2,}$",
        r"a(?!b|$)",
        r"^(?:(?!ab).)*$",
        r"(?=a(?!b))..c|^b$",
        r"^(a?)*(?=^b)",
    ],
)
def test_a_pattern_without_its_look_ahead_matches_the_same_texts(pattern):
    def in_python(plain):
        return re.compile(re.sub(r"\\u\{(\w+)\}", lambda code: f"\\U{code[1]:0>8}", plain))

    same = in_python(one_plain_pattern([pattern]))
    negation = in_python(one_plain_pattern([opposite(pattern)]))
    for length in range(6):
        for text in map("".join, itertools.product("abc", repeat=length)):
            found = bool(re.search(pattern, text))
            assert (bool(same.search(text)), bool(negation.search(text))) == (found, not found)


def test_the_words_of_a_pattern():
    assert words_of("^(a|b)c?$", limit=4) == ["a", "ac", "b", "bc"]
    assert words_of("^(a|b)c?$", limit=3) is None
    assert words_of("^a+$", limit=1000) is None


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('["a", "b", "a", "\\u0061"]', '["a", "b"]'),
        ("[\n 1,\n 1.0,\n true,\n 1\n]", "[\n 1,\n true\n]"),
        ('[{"a": 1, "b": [2, 2]}, {"b": [2, 2], "a": 1}]', '[{"a": 1, "b": [2, 2]}]'),
        ('["],\\"\\\\", "],\\"\\\\", []]', '["],\\"\\\\", []]'),
        ("[ ]", "[ ]"),
    ],
)
def test_a_repeated_item_is_dropped_from_a_set(text, kept):
    assert written(SET, text) == kept
    for strict in (True, False):
        arguments = called(object_of(a=SET, b={}), f'{{"a": {text}, "b": [1, 1]}}', strict)
        assert json.loads(arguments) == {"a": json.loads(kept), "b": [1, 1]}


def test_a_set_that_is_cut_short_keeps_its_unfinished_item():
    assert written(SET, "[1,1,234]", max_tokens=7) == "[1,23"


def test_a_set_that_the_client_began_goes_on():
    sets = SetFilter(rewrite_schema(SET, strict=True, limit_s=300))
    sets.skip('["a", "b')
    assert sets.feed('c", "a", "bc", "d"]') == 'c", "d"]'


WORDS = STRING | {"pattern": r"^(?:\S+\s+){0,29}\S+$", "maxLength": 300}
MANY_WORDS = json.dumps([" ".join(["word"] * 30)] * 2)


def test_a_replayed_reply_does_not_spoil_its_grammar():
    constraint = as_format({"type": "array", "items": WORDS})
    model = fake_model("generic")
    choice = model.choice(CHAT, constraint)
    choice.replay(model.tokenizer.encode(MANY_WORDS[:-2]))
    assert model.write(CHAT, '["a b"]', constraint).text == '["a b"]'


def test_a_grammar_whose_lexer_failed_is_compiled_again():
    constraint = as_format({"type": "array", "items": WORDS, "maxItems": 9})
    model = fake_model("generic")
    # So many tokens without a mask use up the lexer's budget, which all copies share.
    copy = model.planner.plan([], [], constraint).grammar.deep_copy()
    assert not copy.consume_tokens(model.tokenizer.encode(MANY_WORDS[:-2]))
    with pytest.raises(RequestError):
        model.write(CHAT, '["a b"]', constraint)
    assert model.write(CHAT, '["a b"]', constraint).text == '["a b"]'
