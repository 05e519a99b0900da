"""Test images, and the vision model."""

import base64
import io
import json
from pathlib import Path

from PIL import Image, ImageDraw

from tests.support import models

CAT = Path(__file__).with_name("data") / "cat.jpg"
"""A photograph by Stefan van der Walt (CC0), from scikit-image's sample data."""


def drawing(colour, size=(96, 64)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((8, 8, 56, 56), colour)
    return image


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(file_of(image)).decode()


def save_vision_model(path):
    """SmolVLM with one tile an image, because each of its usual tiles takes seconds on a CPU."""
    for file in Path(models.folder(models.SMOL_VLM)).iterdir():
        if file.name == "preprocessor_config.json":
            (path / file.name).write_text(
                json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False})
            )
        else:
            (path / file.name).symlink_to(file)
    return path
