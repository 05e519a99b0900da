"""A journal gives back exactly what was put into it."""

import json
import math

from deployments.contracts.adapters import Adapter
from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.contracts.requests import (
    Chat,
    Constraint,
    GenerationRequest,
    Picture,
    Sampling,
    Tool,
    ToolChoice,
)
from deployments.ingress.jobs import journal
from tests.support.ingress import ACCEPTED

START = {"kind": "response", "key_id": "key", "named_model": "m", "model": "m", "started_at": 1}


def test_a_request_with_every_kind_of_value_is_restored():
    as_deep_as_a_body = json.loads('{"items":' * 199 + "{}" + "}" * 199)
    chat = Chat(
        [{"role": "user", "content": "\0 🦩"}],
        tools=(Tool("look", "", as_deep_as_a_body),),
        tool_choice=ToolChoice("required", frozenset({"look"})),
        pictures=(Picture(bytes(range(256)), "input[0]"),),
    )
    request = GenerationRequest(
        [chat],
        Sampling(logit_bias={7: -1.5}, seed=2**64, stop=("\n",)),
        Constraint("json_schema", {"maximum": math.inf}, "text.format"),
        adapter=Adapter("legal", "/adapters/legal", version="abc"),
    )
    start = journal.JobStart(**START, request=request, accepted=ACCEPTED, details=as_deep_as_a_body)
    assert journal.decode_start(journal.encode_start(start)) == start


def test_half_a_character_and_an_impossible_token_are_restored():
    logprobs = TokenLogprobs(Candidate(1, b"\xf0\x9f", -0.1), [(2, b"\xff", -math.inf)], 0)
    outputs = [journal.Output([Delta(0, [1], logprobs=[logprobs])], at=5)]
    assert journal.decode_outputs(journal.encode_outputs(outputs)) == outputs


def test_a_start_without_a_later_releases_fields_or_with_unknown_ones_is_read():
    request = {"prompts": [{"messages": []}], "from_a_newer_release": True}
    accepted = {"id": "0", "prompts": [], "revision": "", "fingerprint": ""}
    stored = START | {"request": request, "accepted": accepted, "details": {}}
    start = journal.decode_start(json.dumps(stored))
    assert start.request == GenerationRequest([Chat([])])
