"""Schemas, regexes, choices and grammars, and where they start in a reply that has reasoning."""

import http.server
import threading
from dataclasses import replace

import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Constraint, Text
from deployments.model.output.grammar import compiler
from deployments.model.output.grammar.checker import GrammarChecker
from tests.support.families import FAMILIES, fake_model, template
from tests.support.replies import END, FakeModel, allows

CHAT = Chat([{"role": "user", "content": "Hi"}])
YES_OR_NO = Constraint("choice", ["yes", "no"], "choice")


def refusal_of(kind, value):
    with pytest.raises(RequestError) as error:
        fake_model("generic").choice(CHAT, Constraint(kind, value, "field"))
    assert (error.value.failure.status, error.value.failure.param) == (400, "field")
    return error.value.failure.message


@pytest.mark.parametrize(
    ("kind", "value", "good", "bad"),
    [
        ("json_schema", {"type": "object"}, '{\n  "a": [1, "é"]\n}', '{\n\n"a": 1}'),
        (
            "json_schema",
            {"type": "object", "x-guidance": {"whitespace_pattern": " *"}},
            "{ }",
            "{   }",
        ),
        ("json_schema", {"const": "<|im_start|>"}, None, '"a"'),
        ("regex", r"\d+/\d+ [^/\n]\/", "12/3 é/", "12/3 //"),
        ("choice", ['a "b"', "a", "\\\n"], "\\\n", "a b"),
        ("grammar", 'start: "a" start? "b"', "aabb", "aab"),
        ("grammar", 'root ::= "x" [0-9]+', "x12", "x"),
    ],
)
def test_what_each_kind_allows(kind, value, good, bad):
    for prompt in (CHAT, Text("Say")):
        if good:
            reply = fake_model("generic").write(prompt, good, Constraint(kind, value, "field"))
            assert (reply.text, reply.finish_reason) == (good, "stop")
        assert fake_model("generic").write(prompt, bad, Constraint(kind, value, "field")) is None


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "array", "uniqueItems": True, "minItems": 2}, "uniqueItems"),
        ({"not": {"multipleOf": 2}}, "not"),
        ({"type": "string", "format": 5}, "format"),
        ({"type": "string", "pattern": "(?<=a)b"}, "pattern"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "oneOf"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"contains": {"const": 1}, "x-guidance": {"lenient": True}}, "contains"),
        ({"$ref": "#"}, "no text can match"),
    ],
)
def test_a_schema_we_cannot_enforce_is_refused_by_keyword(schema, words):
    message = refusal_of("json_schema", schema)
    assert words in message.removeprefix("field cannot")
    assert "%json" not in message


def test_a_reference_is_never_fetched(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)

    (tmp_path / "schema.json").write_text("{}")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for url in (
            f"http://127.0.0.1:{server.server_port}/schema.json",
            (tmp_path / "schema.json").as_uri(),
        ):
            assert "$ref" in refusal_of("json_schema", {"$ref": url})
        server.shutdown()
    assert asked == []


def test_a_grammar_that_crashes_or_outlasts_the_compiler_harms_nothing(monkeypatch):
    chain = (
        "start: r0\n"
        + "".join(f'r{index}: "a" r{index + 1}\n' for index in range(30_000))
        + 'r30000: "b"'
    )
    assert "too large or too deep" in refusal_of("grammar", chain)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "COMPILE_LIMIT_S", 0)
        assert "takes over 0 s" in refusal_of("regex", "slow")
    assert (
        fake_model("generic").write(CHAT, "slow", Constraint("regex", "slow", "regex")).text
        == "slow"
    )


def test_a_grammar_is_compiled_once(monkeypatch):
    fake_model("generic").choice(CHAT, YES_OR_NO)
    monkeypatch.setattr(GrammarChecker, "check", lambda *_: pytest.fail("compiled again"))
    assert fake_model("generic").write(CHAT, "no", YES_OR_NO).text == "no"


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.reasoning])
def test_the_grammar_starts_after_the_thinking(name):
    reasoning = FAMILIES[name].reasoning
    reply = fake_model(name).write(CHAT, reasoning + "yes", YES_OR_NO)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm, <tool_call>?", "yes", "stop")
    assert fake_model(name).write(CHAT, reasoning + "maybe", YES_OR_NO) is None
    assert fake_model(name).write(CHAT, reasoning[:10], YES_OR_NO) is None


def test_a_model_that_may_think_need_not():
    assert fake_model("hermes").write(CHAT, "no", YES_OR_NO).text == "no"
    closed = FakeModel(template(ending="<think>\n\n</think>\n\n"))
    assert not allows(closed.choice(CHAT, YES_OR_NO), closed.tokenizer.encode("<think>")[0])
    assert not allows(closed.choice(CHAT, YES_OR_NO), END)


def test_reasoning_tokens_run_to_the_closing_tag():
    opened = fake_model("qwen_xml")
    reply = opened.write(CHAT, "One two</think>\n\nThree</think>")
    assert (reply.reasoning, reply.reasoning_tokens, reply.text) == ("One two", 3, "Three")
    cut = opened.write(CHAT, "One two three", max_tokens=2)
    assert (cut.reasoning, cut.reasoning_tokens) == ("One two", 2)
    assert (cut.text, cut.finish_reason) == ("", "length")


@pytest.mark.parametrize(
    ("begun", "reasoning", "text"), [("<think>So", " a", "b"), ("<think>So</think>Well", "", " ab")]
)
def test_a_continued_message_goes_on_where_it_was(begun, reasoning, text):
    chat = replace(CHAT, messages=[*CHAT.messages, {"role": "assistant", "content": begun}])
    reply = fake_model("hermes").write(
        replace(chat, add_generation_prompt=False, continue_final_message=True), " a</think>b"
    )
    assert (reply.reasoning, reply.text) == (reasoning, text)


def test_a_response_template_whose_answer_has_a_header():
    fields = {
        "thinking": {"open_pattern": r"<c>analysis\s*<m>", "close": "<e>"},
        "content": {"open": "<c>final<m>", "close": "<e>"},
    }
    channels = FakeModel(
        template(), ("<c>", "<m>", "<e>"), {"start_anchor": "assistant\n", "fields": fields}
    )
    written = "<c>analysis<m>Hm<e>assistant<c>final<m>"
    for constraint in (None, YES_OR_NO):
        reply = channels.write(CHAT, written + "yes", constraint)
        assert (reply.reasoning, reply.text) == ("Hm", "yes")
    assert channels.write(CHAT, written + "maybe", YES_OR_NO) is None
