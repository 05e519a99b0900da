import functools
import shutil

import pytest
from safetensors.torch import save_file

from tests.kernels.cuda.conftest import device  # noqa: F401
from tests.model.checkpoint.quantized.checkpoints import MADE_HERE
from tests.support import models, quantized


@pytest.fixture(scope="package")
def folder_of(tmp_path_factory):
    """The folder of a checkpoint by its name, with the logits that it should give."""

    @functools.cache
    def find_or_write(name):
        if name not in MADE_HERE:
            return quantized.WRITTEN / name
        folder = tmp_path_factory.mktemp(name)
        model = models.tiny("llama", **quantized.SIZES)
        dequantized = quantized.save_quantized(model, folder, MADE_HERE[name])
        logits = quantized.plain_logits(model.config, dequantized)
        save_file({"logits": logits}, folder / quantized.EXPECTED_FILE)
        return folder

    return find_or_write


@pytest.fixture
def copy_of(folder_of, tmp_path):
    """Copies a checkpoint, so that a test can change it."""
    return lambda name: shutil.copytree(folder_of(name), tmp_path / name)
