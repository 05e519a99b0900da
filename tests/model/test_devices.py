"""Why a replica cannot use its GPUs. CUDA's answers are made up, as each needs its own machine."""

import ctypes
from types import SimpleNamespace

import pytest
import torch

from deployments.model import devices
from deployments.model.checkpoint.errors import LoadError


@pytest.fixture
def machine(monkeypatch):
    """Makes a machine with torch for CUDA 13.0, and by default two H100s that work."""

    def make(driver=13000, count=2, capabilities=((9, 0), (9, 0)), init=None, kernel=None):
        def load_library(name):
            if driver is None:
                raise OSError(f"{name}: cannot open shared object file")
            return SimpleNamespace(cuDriverGetVersion=lambda out: out.__setitem__(0, driver))

        def step_that_fails_with(message):
            def step():
                if message:
                    raise RuntimeError(f"{message}\nFor debugging consider passing ...")

            return step

        monkeypatch.setattr(ctypes, "CDLL", load_library)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "init", step_that_fails_with(init))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(
            torch.cuda, "get_arch_list", lambda: ["sm_100a", "sm_75", "compute_120"]
        )
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")
        monkeypatch.setattr(devices, "_compute_on_first_gpu", step_that_fails_with(kernel))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")

    return make


def test_gpus_that_work_are_used(machine):
    machine()
    assert devices.usable_device(2) == "cuda:0"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"driver": None, "init": "x"}, "driver is not installed, or its libcuda.so.1 is not on"),
        (
            {"driver": 12040, "init": "x"},
            "supports CUDA 12.4, .* CUDA 13.0, .* driver 580 or newer",
        ),
        ({"init": "No CUDA GPUs are available"}, "does not start: No CUDA GPUs are available. To"),
        ({"driver": 0, "init": "a stub library"}, "CUDA does not start: a stub library"),
        ({"count": 1}, r"finds only 1 \(CUDA_VISIBLE_DEVICES is '2,3'\)"),
        ({"capabilities": ((9, 0), (7, 0))}, "card 1 has compute capability 7.0, .* needs 7.5"),
        ({"kernel": "no kernel image"}, "cannot compute on the card 0: no kernel image. To"),
    ],
)
def test_the_cause_is_named(machine, fault, words):
    machine(**fault)
    with pytest.raises(LoadError, match=f"^Ray gave this replica 2 GPUs, but .*{words}"):
        devices.usable_device(2)


def test_a_torch_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(LoadError, match=r"a GPU, but torch \S+ is built without CUDA.*num_gpus: 0"):
        devices.usable_device(1)
