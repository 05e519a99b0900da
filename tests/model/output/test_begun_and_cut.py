"""Replies that the client has begun, and reasoning that a budget cuts."""

import json
from dataclasses import replace

import pytest

from deployments.contracts.events import Delta
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, Constraint
from tests.support.families import fake_model
from tests.support.replies import allowed, allows, step
from tests.support.templates import QUESTION, THINKING, model_for

CHAT = Chat([QUESTION], template_kwargs=THINKING)
CITY = {"properties": {"city": {"type": "string"}}, "required": ["city"], "type": "object"}
SCHEMA = Constraint("json_schema", CITY | {"additionalProperties": False}, "response_format")


def begun_with(text):
    messages = [QUESTION, {"role": "assistant", "content": text}]
    return Chat(messages, add_generation_prompt=False, continue_final_message=True)


@pytest.mark.parametrize("before", ["", "```json\n", "<think>So {</think>\n"])
@pytest.mark.parametrize("cut", [1, 4, 9, 10, 12])
def test_the_same_object_goes_on(before, cut):
    whole = '{"city": "Oslo"}'
    chat = begun_with(before + whole[:cut])
    reply = fake_model("hermes").write(chat, whole[cut:], SCHEMA)
    assert json.loads(whole[:cut] + reply.text) == {"city": "Oslo"}
    assert fake_model("hermes").write(chat, whole, SCHEMA) is None


def test_a_begun_set_repeats_no_item():
    words = Constraint("json_schema", {"items": {"type": "string"}, "uniqueItems": True}, "schema")
    reply = fake_model("generic").write(begun_with('["a", "b'), '", "a", "c"]', words)
    assert reply.text == '", "c"]'


def test_words_before_the_answer_are_passed_over():
    choice = Constraint("choice", ["Oslo", "Rome"], "choice")
    assert fake_model("generic").write(begun_with("City:"), "Rome", choice).text == "Rome"
    assert fake_model("generic").write(begun_with("Os"), "lo", choice).text == "lo"


def test_begun_json_that_the_schema_forbids_is_refused():
    with pytest.raises(RequestError, match="begins JSON that response_format does not allow"):
        fake_model("generic").choice(begun_with('{"town": "'), SCHEMA)


def think_for_ever(model, choice, opening):
    """Writes `opening` and then "a"s, unless only one token is allowed. Stops at the first text."""
    wanted = model.tokenizer.encode(opening) if opening else []
    reply = Delta(0)
    while not reply.text and len(reply.token_ids) < 100:
        only = choice.sequence.allowed and allowed(choice)
        if wanted and allows(choice, wanted[0]):
            token = wanted.pop(0)
        elif only and len(only) == 1:
            token = only[0]
            wanted = []
        else:
            token = model.tokenizer.convert_tokens_to_ids("a")
        reply.extend(step(choice, token))
    return reply


OPENINGS = {
    "Qwen-Qwen3-0.6B": "<think>",
    "Qwen3.5-4B": "",
    "google-gemma-4-31B-it": "<|channel>thought",
    "openai-gpt-oss-120b": "<|channel|>analysis<|message|>",
}


@pytest.mark.parametrize("name", OPENINGS)
@pytest.mark.parametrize("budget", [0, 1, 7])
@pytest.mark.parametrize("constraint", [None, Constraint("regex", "a+", "regex")])
def test_a_spent_budget_closes_the_reasoning_and_the_answer_follows(name, budget, constraint):
    model = model_for(name)
    choice = model.choice(CHAT, constraint, thinking_budget=budget)
    reply = think_for_ever(model, choice, OPENINGS[name])
    assert (reply.reasoning, reply.text) == ("a" * budget, "a")


@pytest.mark.parametrize("name", OPENINGS)
def test_another_replica_takes_over_at_any_token(name):
    model = model_for(name)
    tokens = think_for_ever(model, model.choice(CHAT, thinking_budget=3), OPENINGS[name]).token_ids
    first = model.choice(CHAT, thinking_budget=3)
    for count, token in enumerate(tokens):
        second = model.choice(CHAT, thinking_budget=3)
        second.replay(tokens[:count])
        assert second.sequence.allowed == first.sequence.allowed
        step(first, token)


@pytest.mark.parametrize(("written", "budget", "reasoning"), [("a</", 3, "a"), ("a🦩", 2, "a")])
def test_a_budget_that_ends_within_a_tag_or_a_character_leaves_none_of_it(
    written, budget, reasoning
):
    model = model_for("Qwen3.5-4B")
    reply = think_for_ever(model, model.choice(CHAT, thinking_budget=budget), written)
    assert reply.reasoning == reasoning


def test_a_budget_changes_nothing_while_it_lasts_or_with_thinking_off():
    model = model_for("Qwen3.5-4B")
    assert model.write(CHAT, "Hm</think>Yes", thinking_budget=50).text == "Yes"
    off = replace(CHAT, template_kwargs={"enable_thinking": False})
    assert model.write(off, "Yes", thinking_budget=0).text == "Yes"
