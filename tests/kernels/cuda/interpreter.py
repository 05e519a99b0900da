"""Makes the tests that run in Triton's interpreter faster.

Run as a module, this file runs the script that is named after it in the faster interpreter.
"""

import os
import runpy
import sys
from dataclasses import replace

import pytest


def speed_up_interpreter(monkeypatch):
    """Removes two kinds of wasted work, neither of which changes a result."""
    from triton.runtime import interpreter

    # The interpreter tests every integer operation for overflow, and outside its debug mode it
    # then discards the answer.
    builder = interpreter.interpreter_builder
    assert not builder.options.debug
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))

    # The interpreter patches `triton.language` again at every call such as `tl.sum`. Once for
    # each kernel launch is enough.
    patch = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    patched_modules = set()

    def patch_if_new(function):
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch(function)

    def launch_afresh(*arguments, **options):
        patched_modules.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_if_new)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)


def split_decode_steps_in_two(monkeypatch):
    """Cuts the programs of a small decode step, which the interpreter runs one by one.

    This is for the tests of whole models. test_kernels.py covers attention's real splits.
    """
    from deployments.kernels.cuda import triton_adapters, triton_attention

    monkeypatch.setattr(triton_attention, "_MOST_SPLITS", 2)
    monkeypatch.setattr(triton_adapters, "_SPLITS", 2)
    monkeypatch.setattr(triton_adapters, "_RANK_PROGRAMS", 2)
    monkeypatch.setattr(triton_adapters, "MOST_ROWS_TO_SPLIT", 20)


if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = "1"
    speed_up_interpreter(pytest.MonkeyPatch())
    split_decode_steps_in_two(pytest.MonkeyPatch())
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
