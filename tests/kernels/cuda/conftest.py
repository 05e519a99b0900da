import pytest

from tests.kernels.cuda.interpreter import speed_up_interpreter
from tests.support import needs


@pytest.fixture
def device(monkeypatch):
    device = needs.triton_device()
    if device.type == "cpu":
        speed_up_interpreter(monkeypatch)
    return device
