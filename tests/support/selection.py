"""Decides which tests need Ray, and the order in which tests run. tests/conftest.py calls this."""

import inspect
import random

FORBIDS_RAY = "TEST_FORBIDS_RAY"
"""This variable is set while a test without the `ray` marker runs, and `serve` then refuses."""


def starts_server(test):
    """Whether the test, or a fixture that it uses, calls `tests.support.server.serve`."""
    # pytest has no public way to get from a test to the functions of its fixtures.
    overrides = test._fixtureinfo.name2fixturedefs.values()
    fixtures = [definitions[-1].func for definitions in overrides]
    return any(map(_calls_serve, [test.function, *fixtures]))


def _calls_serve(function):
    function = inspect.unwrap(function)
    if "serve" not in function.__code__.co_names:
        return False
    called = function.__globals__.get("serve")
    return getattr(called, "__module__", None) == "tests.support.server"


def shuffle(tests, seed):
    """Shuffles the folders, the files in each folder, and the tests in each file or class.

    Each of those stays together, so that no shared server has to start twice.
    """

    def position(test):
        return [random.Random(f"{seed} {node.nodeid}").random() for node in test.listchain()]

    tests.sort(key=position)
