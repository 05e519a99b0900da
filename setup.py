"""Builds the CPU kernels for each instruction set. The rest of the build is in pyproject.toml."""

import copy
import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("deployments/kernels/cpu/src")
# Floating-point contraction is off, because the compiler would fuse multiplies and adds differently
# for different tile sizes, and a row's result would then depend on the size of its batch.
COMMON_FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-pthread",
]
AVX2_FLAGS = ["-mavx2", "-mfma", "-mf16c"]
X86 = {
    "avx2": AVX2_FLAGS,
    "avx512": [*AVX2_FLAGS, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
ARM = {"neon": []}
TARGETS = {"x86_64": X86, "aarch64": ARM, "arm64": ARM}


class BuildApart(build_ext):
    """The targets share a source file, so each needs its own folder for the object file."""

    def build_extension(self, ext: Extension) -> None:
        # The targets are built side by side, so each changes its own copy of the command.
        command = copy.copy(self)
        command.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(command, ext)


setup(
    cmdclass={"build_ext": BuildApart},
    options={"build_ext": {"parallel": 2}},
    ext_modules=[
        Extension(
            f"deployments.kernels.cpu._{name}",
            sources=[str(SOURCE / "exports.cpp")],
            depends=sorted(map(str, SOURCE.glob("*.h"))),
            extra_compile_args=COMMON_FLAGS + flags,
            extra_link_args=["-pthread"],
            language="c++",
            # The install succeeds without a compiler. Models then run on the torch reference.
            optional=True,
        )
        for name, flags in TARGETS.get(platform.machine(), {}).items()
    ],
)
