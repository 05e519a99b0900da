import pytest

from tests.support import needs


@pytest.fixture
def device(monkeypatch):
    device = needs.triton_device()
    if device.type == "cpu":
        patch_once_a_launch(monkeypatch)
    return device


def patch_once_a_launch(monkeypatch):
    """Makes Triton's interpreter patch `triton.language` only once for each kernel launch.

    By default it does so again at every call such as `tl.sum`, which takes most of its time.
    """
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_if_new(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_if_new)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
