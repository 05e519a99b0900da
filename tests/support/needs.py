"""Things a test may need that a user's machine may lack."""

import os
import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def lacking(reason):
    """Skips the test, except in CI, where nothing may go untested."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def npm_file(name):
    """A file of an npm package, such as "axe-core/axe.min.js"."""
    folders = filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep))
    found = [Path(folder, name) for folder in folders if Path(folder, name).is_file()]
    return found[0] if found else lacking(f"set NODE_PATH to a node_modules folder with {name}")


def spec(name):
    folder = os.environ.get("RAYLOOM_SPEC_DIR")
    if not folder or not Path(folder, name).is_file():
        lacking(f"set RAYLOOM_SPEC_DIR to a folder that holds {name}")
    return Path(folder, name)


def cpu_builds():
    from deployments.kernels.cpu.library import usable_builds

    return list(usable_builds()) or lacking("the C++ kernels are not built; install a C++ compiler")


def triton_device(gpu_will_do=True):
    """Where Triton's kernels run: a GPU, or the CPU under its interpreter."""
    import torch

    if find_spec("triton") is None:
        lacking("Triton is not installed")
    if gpu_will_do and torch.cuda.is_available():
        return torch.device("cuda")
    if tuple(map(int, version("triton").split(".")[:2])) < (3, 7):
        lacking("Triton's interpreter needs version 3.7 or newer")
    return torch.device("cpu")
