"""Each family that takes images, from its files to a client."""

import asyncio

import pytest
from openai.types.chat import ChatCompletion

from tests.families.hosts import behind_an_ingress, on_ray
from tests.support import vision_checkpoints
from tests.support.pictures import data_url, drawing
from tests.support.wire import CHAT, user

pytestmark = pytest.mark.anyio

FAMILIES = list(vision_checkpoints.LAYOUTS)
USUALLY_ON_RAY = ["gemma3", "qwen3_5"]
QUESTION = {"type": "text", "text": "What colour is the circle?"}


async def assert_reads_images_as_generate_does(host, family, folder):
    model = vision_checkpoints.save_checkpoint(family, folder)
    red, blue = (drawing(colour, vision_checkpoints.IMAGE_SIZE) for colour in ("red", "blue"))
    cases = [[red], [blue], [blue, red], []]

    async def ask(images):
        parts = [{"type": "image_url", "image_url": {"url": data_url(each)}} for each in images]
        body = {"model": "m", "messages": user([*parts, QUESTION])}
        body |= {"max_tokens": 8, "temperature": 0, "ignore_eos": True}
        answer = await http.post(CHAT, json=body)
        assert answer.status_code == 200, answer.text
        reply = ChatCompletion.model_validate(answer.json(), strict=True)
        return reply.usage.prompt_tokens, reply.choices[0].message.content

    async with host as (http, described):
        replies = await asyncio.gather(*map(ask, cases))
    assert (described["runner"], described["takes_images"]) == ("fused", True)
    assert replies == [
        vision_checkpoints.generate(family, folder, model, images, QUESTION["text"], 8)
        for images in cases
    ]
    assert replies[0] != replies[1]


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in USUALLY_ON_RAY])
async def test_a_family_behind_an_ingress(tmp_path, name):
    await assert_reads_images_as_generate_does(behind_an_ingress(tmp_path), name, tmp_path)


async def test_a_family_on_ray(server, tmp_path, name_on_ray):
    await assert_reads_images_as_generate_does(on_ray(server, tmp_path), name_on_ray, tmp_path)
