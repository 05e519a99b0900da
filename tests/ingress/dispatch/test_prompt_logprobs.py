"""A prompt's logprobs reach the ingress in parts, and reach the client with each choice."""

import pytest
from ray.exceptions import RayActorError

from deployments.contracts.events import Candidate, Delta, PromptLogprobs, TokenLogprobs
from deployments.contracts.failures import HALTED
from tests.support.ingress import ACCEPTED, COMPLETION, USER, running_ingress

pytestmark = pytest.mark.anyio

DEATH = RayActorError()


def entries(letters):
    return [TokenLogprobs(Candidate(0, letter.encode(), -1.0), (), 0) for letter in letters]


def part(letters):
    return PromptLogprobs({0: entries(letters)})


def written(choice, letter, finish_reason=None):
    return [Delta(choice, [0], letter, entries(letter), finish_reason=finish_reason)]


async def scored_tokens(*scripts):
    body = COMPLETION | {"n": 2, "echo": True, "logprobs": 0}
    async with running_ingress(*scripts) as ingress:
        reply = await ingress.http.post("/v1/completions", json=body, headers=USER)
    return ["".join(choice["logprobs"]["tokens"]) for choice in reply.json()["choices"]]


WHOLE = [
    ACCEPTED,
    part("ab"),
    part("c"),
    written(0, "X"),
    written(0, "Y", "stop"),
    written(1, "Z", "stop"),
]


@pytest.mark.parametrize(
    "scripts",
    [
        [WHOLE],
        [[*WHOLE[:2], DEATH], WHOLE],
        [[*WHOLE[:4], DEATH], [*WHOLE[:3], *WHOLE[4:]]],
    ],
    ids=["no failover", "failover between parts", "failover between choices"],
)
async def test_each_choice_begins_with_its_prompts_logprobs_once(scripts):
    assert await scored_tokens(*scripts) == ["abcXY", "abcZ"]


async def test_a_halted_reply_shows_no_half_of_a_prompt():
    assert await scored_tokens([*WHOLE[:2], HALTED]) == ["", ""]
