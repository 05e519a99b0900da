"""The NEON kernels, under emulation, against the AVX2 ones that the other tests check."""

import platform
import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.needs import ROOT


def output(folder, compiler, flags, emulator=()):
    source, kernels = (
        Path(__file__).with_name("random_decoder.cpp"),
        ROOT / "deployments/kernels/cpu/src",
    )
    common = [
        "-std=c++17",
        "-O0",
        # Forced inlining only multiplies the code that is to be compiled.
        "-Dalways_inline=",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-pthread",
        f"-I{kernels}",
    ]
    subprocess.run(
        [needs.program(compiler), *common, *flags, source, "-o", folder / "decoder"], check=True
    )
    return subprocess.check_output([*emulator, folder / "decoder"], text=True)


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="on Arm, the other tests run the NEON kernels"
)
def test_neon_gives_the_same_bits_as_avx2(tmp_path):
    needs.cpu_builds()
    neon = output(tmp_path, "aarch64-linux-gnu-g++", ["-static"], [needs.program("qemu-aarch64")])
    assert len({line.split()[0] for line in neon.splitlines()}) > 20
    # Inlining AddressSanitizer's checks into these kernels would take longer than all the rest.
    sanitizers = [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "--param=asan-instrumentation-with-call-threshold=0",
    ]
    assert neon == output(tmp_path, "c++", ["-mavx2", "-mfma", "-mf16c", *sanitizers])
