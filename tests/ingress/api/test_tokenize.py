"""/tokenize and /detokenize, which a replica shares between keys like its other work."""

import pytest

from deployments.contracts.events import Tokenized
from deployments.contracts.requests import Tenant, Text
from tests.ingress.api.scripts import post
from tests.support.ingress import COMPLETION, USER, running_ingress
from tests.support.wire import error_of, user

pytestmark = pytest.mark.anyio

TOKENIZED = Tokenized([1, 2], [b"a", b"\xe9"], max_context=100)


async def test_a_text_becomes_ids_and_their_spellings():
    body = {"prompt": "a", "add_special_tokens": False, "return_token_strs": True}
    reply, requests = await post("/tokenize", body, [TOKENIZED])
    assert requests == [Text("a", add_special_tokens=False)]
    assert reply.json() == {
        "count": 2,
        "max_model_len": 100,
        "tokens": [1, 2],
        "token_strs": ["a", "bytes:\\xe9"],
    }


@pytest.mark.parametrize("body", [{}, {"prompt": "a", "messages": user("a")}])
async def test_either_a_prompt_or_messages_must_be_given(body):
    reply, _ = await post("/tokenize", body)
    assert error_of(reply, 400)["param"] == "prompt"


async def test_the_replica_is_told_whose_work_it_is():
    async with running_ingress([TOKENIZED], ["a"]) as ingress:
        await ingress.http.post("/tokenize", json=COMPLETION, headers=USER)
        reply = await ingress.http.post("/detokenize", json={"tokens": [1]}, headers=USER)
    assert reply.json() == {"prompt": "a"}
    assert [call.arguments[-1] for call in ingress.model.calls] == [Tenant("key_user")] * 2
