"""Decoding images."""

import pytest
from PIL import Image
from transformers import AutoProcessor

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import IMAGE_MARK, Chat, Picture
from deployments.model.prompt import images
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.prompt.images import decode
from deployments.model.prompt.oversize import OversizeError
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models
from tests.support.pictures import drawing, file_of
from tests.support.replies import finish

RED = drawing("red")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return file_of(RED.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)


def on_nothing():
    image = Image.new("RGBA", RED.size, (0, 0, 0, 0))
    image.paste((255, 0, 0, 255), (8, 8, 56, 56))
    return image


@pytest.mark.parametrize(
    ("data", "centre"),
    [
        (turned(), (255, 0, 0)),
        (file_of(on_nothing()), (255, 0, 0)),
        (file_of(on_nothing(), "GIF"), (255, 0, 0)),
        (file_of(RED.convert("CMYK"), "JPEG"), (255, 0, 0)),
        (file_of(RED.convert("L")), (76, 76, 76)),
        (
            file_of(RED.convert("L").convert("I").point(lambda value: value * 257).convert("I;16")),
            (76, 76, 76),
        ),
    ],
    ids=["exif", "alpha", "palette", "cmyk", "grey", "16 bits"],
)
def test_an_image_is_seen_as_a_person_sees_it(data, centre):
    image = decode(Picture(data, "image"))
    assert (image.size, image.mode) == (RED.size, "RGB")
    assert [*image.getpixel((32, 32)), *image.getpixel((90, 5))] == pytest.approx(
        [*centre, 255, 255, 255], abs=6
    )


def test_a_cut_file_is_refused():
    with pytest.raises(RequestError, match="cannot be decoded"):
        decode(Picture(file_of(RED)[:120], "image"))


def test_an_image_is_decoded_once_and_only_if_the_text_beside_it_may_fit(monkeypatch):
    processor = AutoProcessor.from_pretrained(models.folder(models.SMOL_VLM))
    encoder = PromptEncoder(processor.tokenizer, Vocabulary(processor.tokenizer), None, processor)
    decoded = []
    monkeypatch.setattr(images, "decode", lambda picture: decoded.append(picture) or RED)

    def encode(text):
        message = {"role": "user", "content": f"{IMAGE_MARK}0{IMAGE_MARK}{text}"}
        chat = Chat([message], pictures=(Picture(file_of(RED), "image"),))
        return finish(encoder.encode(chat, limit=2000))

    with pytest.raises(OversizeError, match="more than 2000 tokens"):
        encode("word " * 10_000)
    assert decoded == []
    assert processor.image_token_id in encode("What is it?").token_ids
    assert len(decoded) == 1
