"""Decoding images."""

import pytest
from PIL import Image

from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Picture
from deployments.model.prompt.images import decode
from tests.support.pictures import drawing, file_of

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
