"""Each described family, from its files to a client."""

import asyncio
import json

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion

from deployments.engine.models.families import FAMILIES
from tests.families.hosts import behind_an_ingress, on_ray
from tests.support import described, models
from tests.support.architectures import greedy_tokens_of_each
from tests.support.engines import random_prompts
from tests.support.wire import CHAT, COMPLETIONS, user

pytestmark = pytest.mark.anyio

# These have a window, experts and latent attention. test_images.py adds a dense and a hybrid one.
USUALLY_ON_RAY = ["gpt_oss", "deepseek_v3"]
PROMPTS = random_prompts([3, 9, 21, 30], shared=2 * described.WINDOW)
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


async def assert_replies_are_right(http, oracle):
    """Concurrent greedy replies equal `generate`'s, a prefix is reused, and a schema holds."""

    async def post(path, reply_type, **body):
        reply = await http.post(path, json={"model": "m"} | body)
        assert reply.status_code == 200, reply.text
        return reply_type.model_validate(reply.json(), strict=True)

    async def complete(prompt):
        options = {"max_tokens": 16, "temperature": 0, "ignore_eos": True}
        return await post(COMPLETIONS, Completion, prompt=prompt, **options)

    replies = await asyncio.gather(*map(complete, PROMPTS))
    tokenizer = models.small_tokenizer()
    for tokens, reply in zip(greedy_tokens_of_each(oracle, PROMPTS, 16), replies, strict=True):
        assert reply.choices[0].text == tokenizer.decode(tokens[-16:], skip_special_tokens=True)

    again = await complete(PROMPTS[-1])
    assert again.choices == replies[-1].choices
    assert again.usage.prompt_tokens_details.cached_tokens == 64

    chat = await post(CHAT, ChatCompletion, messages=user("Where?"), guided_json=CITY)
    assert json.loads(chat.choices[0].message.content)["city"] in ("Paris", "Rome")


@pytest.mark.parametrize("name", FAMILIES)
async def test_a_family_behind_an_ingress(tmp_path, name):
    oracle = described.save_with_tokenizer(name, tmp_path)
    async with behind_an_ingress(tmp_path) as (http, _):
        await assert_replies_are_right(http, oracle)


async def test_a_family_on_ray(server, tmp_path, name_on_ray):
    oracle = described.save_with_tokenizer(name_on_ray, tmp_path)
    async with on_ray(server, tmp_path) as (http, listed):
        assert (listed["runner"], listed["replicas"][0]["fallbacks"]) == ("fused", [])
        await assert_replies_are_right(http, oracle)
