import pytest

from tests.support import needs


@pytest.fixture
def device():
    return needs.triton_device()
