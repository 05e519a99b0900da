"""Things a test may need that a user's machine may lack."""

import os
import shutil
from pathlib import Path

import pytest


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def spec(name):
    folder = os.environ.get("RAYLOOM_SPEC_DIR")
    if not folder or not Path(folder, name).is_file():
        lacking(f"set RAYLOOM_SPEC_DIR to a folder that holds {name}")
    return Path(folder, name)


def cpu_builds():
    from deployments.kernels.cpu.library import usable_builds

    return list(usable_builds()) or lacking("the C++ kernels are not built; install a C++ compiler")
