"""Each family that takes images, from its files to a client."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import vision_checkpoints
from tests.support.pictures import data_url, drawing
from tests.support.wire import CHAT, unary, user

QUESTION = {"type": "text", "text": "What colour is the circle?"}


@pytest.mark.parametrize("family", vision_checkpoints.LAYOUTS)
def test_each_family_reads_images_beside_text_as_generate_does(server, tmp_path, family):
    model = vision_checkpoints.save_checkpoint(family, tmp_path)
    red, blue = (drawing(colour, vision_checkpoints.IMAGE_SIZE) for colour in ("red", "blue"))
    cases = [[red], [blue], [blue, red], []]

    def ask(images):
        parts = [{"type": "image_url", "image_url": {"url": data_url(each)}} for each in images]
        options = {"max_tokens": 8, "temperature": 0, "ignore_eos": True}
        reply = unary(server, CHAT, model="seeing", messages=user([*parts, QUESTION]), **options)
        return reply["usage"]["prompt_tokens"], reply["choices"][0]["message"]["content"]

    with server.added("seeing", source=str(tmp_path)) as listed, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(ask, cases))
    assert (listed["runner"], listed["takes_images"]) == ("fused", True)
    assert replies == [
        vision_checkpoints.generate(family, tmp_path, model, images, QUESTION["text"], 8)
        for images in cases
    ]
    assert replies[0] != replies[1]
