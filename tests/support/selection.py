"""Decides which tests need Ray, and the order in which tests run. tests/conftest.py calls this."""

import inspect
import random

FORBIDS_RAY = "TEST_FORBIDS_RAY"
"""This variable is set while a test without the `ray` marker runs, and `serve` then refuses."""

_STARTS_RAY = {"serve": "tests.support.server", "ray_cluster": "tests.support.ray_nodes"}


def starts_server(test):
    """Whether the test, or a fixture that it uses, calls `serve` or `ray_cluster`."""
    # pytest has no public way to get from a test to the functions of its fixtures.
    overrides = test._fixtureinfo.name2fixturedefs.values()
    fixtures = [definitions[-1].func for definitions in overrides]
    return any(map(_starts_ray, [test.function, *fixtures]))


def _starts_ray(function):
    function = inspect.unwrap(function)
    return any(
        getattr(function.__globals__.get(name), "__module__", None) == module
        for name, module in _STARTS_RAY.items()
        if name in function.__code__.co_names
    )


def shuffle(tests, seed):
    """Shuffles the folders, the files in each folder, and the tests in each file or class.

    Each of those stays together, so that no shared server has to start twice.
    """

    def position(test):
        return [random.Random(f"{seed} {node.nodeid}").random() for node in test.listchain()]

    tests.sort(key=position)
