"""Each described family, from its files to a client."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployments.engine.models.families import FAMILIES
from tests.support import described, models
from tests.support.architectures import greedy_tokens
from tests.support.engines import random_prompts
from tests.support.wire import CHAT, COMPLETIONS, unary, user

PROMPTS = random_prompts([3, 9, 21, 30], shared=2 * described.WINDOW)
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_concurrent_greedy_replies_equal_generate_and_a_schema_holds(server, tmp_path, name):
    model = described.save_with_tokenizer(name, tmp_path)

    def complete(prompt):
        options = {"max_tokens": 16, "temperature": 0, "ignore_eos": True}
        return unary(server, COMPLETIONS, model="family", prompt=prompt, **options)

    with server.added("family", source=str(tmp_path)) as listed, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(complete, PROMPTS))
        again = complete(PROMPTS[-1])
        chat = unary(server, CHAT, model="family", messages=user("Where?"), guided_json=CITY)
    assert (listed["runner"], listed["replicas"][0]["fallbacks"]) == ("fused", [])
    tokenizer = models.tokenizer(models.SMOL)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        expected = greedy_tokens(model, prompt, 16)[len(prompt) :]
        # The server leaves out a last character that max_tokens has cut in half.
        text = tokenizer.decode(expected, skip_special_tokens=True).removesuffix("\ufffd")
        assert reply["choices"][0]["text"] == text
    assert again["choices"] == replies[-1]["choices"]
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 64
    assert json.loads(chat["choices"][0]["message"]["content"])["city"] in ("Paris", "Rome")
