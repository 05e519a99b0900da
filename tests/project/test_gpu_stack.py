"""That the image, the tests and the manual agree on Triton, CUDA and the oldest driver."""

import re
from importlib.metadata import version

from tests.support import needs
from tests.support.needs import ROOT

# What each release's default Linux wheel requires. A CPU build's metadata does not say.
TRITON_AND_CUDA_OF_TORCH = {"2.13.0": ("3.7.1", "13.0"), "2.14.1": ("3.8.0", "13.0")}
PINS = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)$", (ROOT / "constraints.txt").read_text()))
TRITON, CUDA = TRITON_AND_CUDA_OF_TORCH[PINS["torch"]]


def test_the_image_and_the_tests_use_the_triton_that_torch_requires():
    needs.triton_device()
    assert PINS["triton"] == TRITON == version("triton")
    assert "pip install --no-cache-dir --constraint constraints.txt" in read("Dockerfile")


def test_the_manual_names_these_versions_and_no_others():
    from deployments.model.devices import OLDEST_DRIVERS

    driver = OLDEST_DRIVERS[int(CUDA.partition(".")[0])]
    for page in ("Dockerfile", "docs/how-to/kubernetes.md"):
        assert f"CUDA {CUDA}" in read(page)
        assert f"driver {driver} or newer" in read(page)
    manual = " ".join(read(page) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    assert set(re.findall(r"Triton (\d+\.\d+(?:\.\d+)?)", manual)) == {TRITON}
    assert set(re.findall(r"driver (\d+) or newer", manual)) == {str(driver)}


def read(path):
    return " ".join((ROOT / path).read_text().split())
