"""Makes the tests that run in Triton's interpreter faster."""

from dataclasses import replace

from tests.kernels.cuda.memoised_types import remember_types


def speed_up_interpreter(monkeypatch):
    """Removes wasted work, which changes no result beyond its rounding."""
    from triton.runtime import interpreter

    # The interpreter tests every integer operation for overflow, and outside its debug mode it
    # then discards the answer.
    builder = interpreter.interpreter_builder
    assert not builder.options.debug
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))

    _patch_language_once(monkeypatch, interpreter)
    _call_builtins_directly(monkeypatch, interpreter)
    remember_types(monkeypatch)

    # A short prompt's attention is split among dozens of programs only to fill a GPU.
    monkeypatch.setattr("deployments.kernels.cuda.triton_attention_tiles._FEW_ROWS", 0)


def _patch_language_once(monkeypatch, interpreter):
    """The interpreter patches `triton.language` at every launch, and every call such as `tl.sum`.

    Here its patches stay until the test ends.
    """

    class LastingPatches:
        def set_attr(self, target, name, value):
            monkeypatch.setattr(target, name, value, raising=False)

        def restore(self):
            """Leaves that to `monkeypatch`."""

    patch = interpreter._patch_lang
    patched_modules = set()

    def patch_if_new(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            patch(function)
        return LastingPatches()

    monkeypatch.setattr(interpreter, "_LangPatchScope", LastingPatches)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_if_new)


def _call_builtins_directly(monkeypatch, interpreter):
    """The interpreter's own wrapper copies the keywords of every operation twice."""

    def patch_builtin(owner, name, builtin, builder, scope):
        def interpreted(*arguments, _semantic=None, **options):
            return builtin(*arguments, _semantic=interpreter.interpreter_semantic, **options)

        scope.set_attr(owner, name, interpreted)

    monkeypatch.setattr(interpreter, "_patch_attr", patch_builtin)


def split_decode_steps_in_two(monkeypatch):
    """Cuts the programs of a small decode step, which the interpreter runs one by one.

    This is for the tests of whole models. test_kernels.py covers attention's real splits.
    """
    from deployments.kernels.cuda import triton_adapters, triton_attention_tiles

    monkeypatch.setattr(triton_attention_tiles, "MOST_SPLITS", 2)
    monkeypatch.setattr(triton_adapters, "_SPLITS", 2)
    monkeypatch.setattr(triton_adapters, "_RANK_PROGRAMS", 2)
    monkeypatch.setattr(triton_adapters, "MOST_ROWS_TO_SPLIT", 20)
