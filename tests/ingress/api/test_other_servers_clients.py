"""What the clients of other servers send: their names for a constraint, and their defaults."""

import json

import pytest

from tests.ingress.api.scripts import CITY_SCHEMA, GREETING, post
from tests.support.ingress import SERVING, USER, running_ingress
from tests.support.wire import CHAT, COMPLETIONS, RESPONSES, error_of, user

pytestmark = pytest.mark.anyio

MESSAGES = "/v1/messages"
BODIES = {
    CHAT: {"messages": user("Hi")},
    COMPLETIONS: {"prompt": "Hi"},
    "/api/v1/chat/completions": {"messages": user("Hi")},
    RESPONSES: {"input": "Hi", "store": False},
    MESSAGES: {"messages": user("Hi"), "max_tokens": 9},
    "/generate": {"text": "Hi"},
}
CITY = ("json_schema", CITY_SCHEMA)
NAMED = {"name": "city", "schema": CITY_SCHEMA}
SPELLINGS = [
    ({"response_format": {"type": "json_object", "value": CITY_SCHEMA}}, CITY),
    ({"response_format": {"type": "json", "value": json.dumps(CITY_SCHEMA)}}, CITY),
    ({"response_format": {"type": "json_schema", "value": NAMED}}, CITY),
    ({"response_format": {"type": "json_object", "json_schema": CITY_SCHEMA}}, CITY),
    ({"response_format": {"type": "json_object", "json_schema": {"name": "a"}} | NAMED}, CITY),
    ({"response_format": {"type": "regex", "value": "a+"}}, ("regex", "a+")),
    ({"response_format": {"type": "regex", "pattern": "a+"}}, ("regex", "a+")),
    ({"response_format": {"type": "grammar", "grammar": "root ::= x"}}, ("grammar", "root ::= x")),
    ({"grammar": {"type": "json", "value": CITY_SCHEMA}}, CITY),
    ({"json_schema": CITY_SCHEMA, "grammar": "", "grammar_triggers": []}, CITY),
    ({"json_schema": NAMED, "nvext": {"ignore_eos": True}}, CITY),
    ({"structured_outputs": {"json": CITY_SCHEMA}}, CITY),
    ({"format": CITY_SCHEMA}, CITY),
    ({"format": "json"}, ("json_schema", {"type": "object"})),
]
REFUSED = [
    ({"structural_tag": "{}"}, "structural_tag"),
    ({"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
    ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
    ({"response_format": {"type": "text", "value": CITY_SCHEMA}}, "response_format"),
    ({"response_format": {"type": "json_object", "pattern": "a"}}, "response_format.pattern"),
    ({"response_format": {"type": "regex"}}, "response_format.regex"),
    ({"allowed_token_ids": [5]}, "allowed_token_ids"),
    ({"grammar": "root ::= x", "grammar_lazy": True}, "grammar_lazy"),
    ({"nvext": {"guided_json": CITY_SCHEMA}}, "nvext"),
    ({"format": "yaml"}, "format"),
    ({"json_schema": CITY_SCHEMA, "regex": "a"}, "regex"),
]


async def send(ingress, path, fields):
    if path == "/generate":
        fields = {"sampling_params": fields}
    return await ingress.http.post(path, json=BODIES[path] | fields, headers=USER)


@pytest.mark.parametrize("path", BODIES)
async def test_a_constraint_is_honoured_or_refused_by_name(path):
    async with running_ingress(*[GREETING] * len(SPELLINGS)) as ingress:
        for fields, expected in SPELLINGS:
            assert (await send(ingress, path, fields)).status_code == 200, fields
            constraint = ingress.model.requests[-1].constraint
            assert (constraint.kind, constraint.value) == expected
        for fields, name in REFUSED:
            reply = await send(ingress, path, fields)
            assert (reply.status_code, name in reply.text) == (400, True), fields


@pytest.mark.parametrize("holder", [{"value": CITY_SCHEMA}, {"json_schema": NAMED}])
async def test_a_protocols_own_format_takes_a_schema_under_another_name(holder):
    text = {"format": {"type": "json_object"} | holder}
    _, (request,) = await post(RESPONSES, BODIES[RESPONSES] | {"text": text}, GREETING)
    assert request.constraint.value == CITY_SCHEMA


async def test_an_assistant_keeps_a_schema_under_another_name(answer_from_store):
    body = {"response_format": {"type": "json_object", "value": CITY_SCHEMA}}
    async with running_ingress() as ingress:
        ingress.control.answer = answer_from_store
        reply = await ingress.http.post("/v1/assistants", json=body, headers=USER)
    assert reply.json()["response_format"]["json_schema"]["schema"] == CITY_SCHEMA


@pytest.mark.parametrize("path", ["/v1/assistants", "/generate"])
async def test_a_constraint_in_the_wrong_place_is_refused(path):
    reply, _ = await post(path, {"text": "Hi", "json_schema": CITY_SCHEMA})
    assert (reply.status_code, "json_schema" in reply.text) == (400, True)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"max_tokens": -1, "store": True}),
        (CHAT, {"max_completion_tokens": -1}),
        (COMPLETIONS, {"max_tokens": -1}),
        (RESPONSES, {"max_output_tokens": -1}),
        (MESSAGES, {"max_tokens": -1}),
        ("/generate", {"max_new_tokens": -1}),
    ],
)
async def test_minus_one_sets_no_limit(path, fields):
    async with running_ingress(GREETING) as ingress:
        assert (await send(ingress, path, fields)).status_code == 200
    assert ingress.model.requests[0].sampling.max_tokens is None


async def test_a_placeholder_means_the_keys_only_model():
    async with running_ingress(GREETING, GREETING) as ingress:
        assert (await send(ingress, CHAT, {"model": "dummy"})).json()["model"] == "m"
        typo = await send(ingress, CHAT, {"model": "mm"})
        assert error_of(typo, 404)["code"] == "model_not_found"

        ingress.control.other_models = {"other": SERVING}
        await ingress.control.wait_for_syncs(2)
        assert (await send(ingress, CHAT, {"model": "dummy"})).status_code == 404

        ingress.control.limit_user(models=["m"])
        await ingress.control.wait_for_syncs(2)
        assert (await send(ingress, CHAT, {"model": "tgi"})).json()["model"] == "m"
