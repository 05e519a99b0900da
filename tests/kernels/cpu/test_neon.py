"""The NEON kernels, under emulation, against the AVX2 ones that the other tests check."""

import hashlib
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.needs import ROOT

SOURCE = Path(__file__).with_name("random_decoder.cpp")
KERNELS = ROOT / "deployments/kernels/cpu/src"
BUILT = ROOT / "build/random_decoder"
COMMON_FLAGS = [
    "-std=c++17",
    "-O0",
    # Forced inlining only multiplies the code that is to be compiled.
    "-Dalways_inline=",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-pthread",
    f"-I{KERNELS}",
]


def built(compiler, flags):
    """The program, which is compiled again only if its code, its flags or its compiler changed."""
    command = [needs.program(compiler), *COMMON_FLAGS, *flags, SOURCE]
    # The preprocessor's output holds every header. With -v, the compiler also names its version.
    inputs = subprocess.run([*command, "-E", "-v"], capture_output=True, check=True)
    program = BUILT / compiler / hashlib.sha256(inputs.stderr + inputs.stdout).hexdigest()
    if not program.exists():
        shutil.rmtree(program.parent, ignore_errors=True)
        program.parent.mkdir(parents=True)
        unfinished = program.with_suffix(".part")
        subprocess.run([*command, "-o", unfinished], check=True)
        unfinished.rename(program)
    return program


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="on Arm, the other tests run the NEON kernels"
)
def test_neon_gives_the_same_bits_as_avx2():
    needs.cpu_builds()
    emulated = [needs.program("qemu-aarch64"), built("aarch64-linux-gnu-g++", ["-static"])]
    neon = subprocess.check_output(emulated, text=True)
    assert len({line.split()[0] for line in neon.splitlines()}) > 20
    # Inlining AddressSanitizer's checks into these kernels would take longer than all the rest.
    sanitizers = [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "--param=asan-instrumentation-with-call-threshold=0",
    ]
    avx2 = built("c++", ["-mavx2", "-mfma", "-mf16c", *sanitizers])
    assert neon == subprocess.check_output(avx2, text=True)
