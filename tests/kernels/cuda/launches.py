"""Finds every Triton kernel in the source, and records the launches that some code makes."""

import ast
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

from tests.support import needs


class Launch(NamedTuple):
    kernel: Any
    grid: tuple
    arguments: tuple
    options: dict

    @property
    def name(self):
        return self.kernel.fn.__name__


def every_kernel():
    """The names of the jitted functions that no other one calls."""
    jitted = []
    for path in (needs.ROOT / "deployments").rglob("*.py"):
        source = path.read_text()
        if "import triton" in source or "from triton" in source:
            jitted += filter(_is_jitted, ast.walk(ast.parse(source)))
    nodes = [node for function in jitted for node in ast.walk(function)]
    called = {node.id for node in nodes if isinstance(node, ast.Name)}
    names = [function.name for function in jitted if function.name not in called]
    assert len(names) == len(set(names)), "two kernels have the same name"
    return set(names)


def _is_jitted(node):
    decorators = getattr(node, "decorator_list", [])
    return any("jit" in ast.unparse(decorator) for decorator in decorators)


@contextmanager
def recorded_launches(run):
    """Gives a list that gains each launch. Unless `run` is true, the kernels do nothing."""
    from triton.runtime.jit import KernelInterface

    launches = []
    launcher_of = KernelInterface.__getitem__

    def recording_launcher(kernel, grid):
        def launch(*arguments, **options):
            launches.append(Launch(kernel, grid, arguments, options))
            if run:
                launcher_of(kernel, grid)(*arguments, **options)

        return launch

    with mock.patch.object(KernelInterface, "__getitem__", recording_launcher):
        yield launches
