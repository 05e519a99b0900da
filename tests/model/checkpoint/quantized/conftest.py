import shutil

import pytest

from tests.kernels.cuda.conftest import device  # noqa: F401
from tests.support.quantized import WRITTEN


@pytest.fixture
def copy_of(tmp_path):
    """Copies a checkpoint that a library wrote, so that a test can change it."""
    return lambda name: shutil.copytree(WRITTEN / name, tmp_path / name)
