import pytest

from tests.kernels.cuda.interpreter import speed_up_interpreter, split_decode_steps_in_two
from tests.support import needs


@pytest.fixture
def device(monkeypatch):
    device = needs.triton_device()
    if device.type == "cpu":
        speed_up_interpreter(monkeypatch)
    return device


@pytest.fixture
def few_splits(device, monkeypatch):
    if device.type == "cpu":
        split_decode_steps_in_two(monkeypatch)


@pytest.fixture
def fp8_units(device, monkeypatch):
    """The interpreter has them too."""
    from deployments.kernels.cuda import triton_packed

    if device.type == "cpu":
        monkeypatch.setattr(triton_packed, "has_fp8_units", lambda device: True)
    elif not triton_packed.has_fp8_units(device):
        pytest.skip("this GPU has no FP8 units")
