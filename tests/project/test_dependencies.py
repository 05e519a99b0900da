"""That pyproject.toml declares what the source imports, and constraints.txt pins it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# A CUDA build of torch brings the Triton that it needs, and no other build uses Triton.
COMES_WITH_TORCH = {"triton"}
# Python 3.14 has the `compression` package, and older ones get its backport.
NOT_IN_THIS_PYTHON = {"backports"} if sys.version_info >= (3, 14) else {"compression"}


def imported_packages():
    """The first part of every name that the source imports, inside functions too."""
    names = []
    for module in ROOT.glob("deployments/**/*.py"):
        for node in ast.walk(ast.parse(module.read_text())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def test_every_third_party_import_is_a_declared_dependency():
    declared = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    third_party = imported_packages() - {"deployments", *sys.stdlib_module_names}
    assert {"ray", "torch"} <= third_party

    providers = packages_distributions()
    undeclared = [
        package
        for package in sorted(third_party - COMES_WITH_TORCH - NOT_IN_THIS_PYTHON)
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, ())))
    ]
    assert undeclared == []


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    pins = {}
    for line in (ROOT / "constraints.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, version = line.split("==")
            pins[canonicalize_name(name)] = version

    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for requirement in map(Requirement, lines):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
