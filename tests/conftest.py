"""Imports nothing slow, because pytest-xdist reads this file before it starts its workers."""

import atexit
import gc
import os
import shutil
import sys
import time

import pytest
from hypothesis import HealthCheck, settings

from tests.support import selection

# So that a failed assertion in one of these helpers shows its values.
pytest.register_assert_rewrite("tests.support.faults")


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


# Triton reads this when it is first imported, which transformers may do.
if not has_gpu():
    os.environ["TRITON_INTERPRET"] = "1"

# Imports and tokenizers make millions of objects and no garbage. By default, Python would look for
# garbage after every 700.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--order",
        metavar="reversed|SEED",
        help="run the tests backwards, or shuffled by a seed, as in --order=7",
    )
    parser.addoption(
        "--every-family",
        action="store_true",
        help="serve every model family on Ray, which takes about five minutes more",
    )


def pytest_configure(config):
    # Python would take seconds to unload torch and the SDKs, and pytest-xdist waits for that.
    # Exit handlers run in reverse order, so all those that tests bring still run before this one.
    if hasattr(config, "workerinput"):
        atexit.register(os._exit, 0)


# As a wrapper, this hook marks tests before `-m` selects them, and reorders them last.
@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for test in items:
        if selection.starts_server(test):
            test.add_marker("ray")
    yield
    order = config.getoption("order")
    if order == "reversed":
        items.reverse()
    elif order:
        selection.shuffle(items, seed=order)


def pytest_runtest_setup(item):
    if item.get_closest_marker("ray"):
        os.environ.pop(selection.FORBIDS_RAY, None)
    else:
        os.environ[selection.FORBIDS_RAY] = "1"
    # Loading a model gives torch every core, which would slow the tiny models of later tests.
    if os.environ.get("OMP_NUM_THREADS") == "1" and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def pytest_collection_finish():
    # Otherwise every full garbage collection walks all of torch, transformers and the SDKs.
    gc.freeze()
    # Otherwise Triton reports leaks at exit.
    atexit.register(gc.unfreeze)


@pytest.fixture(autouse=True)
def _not_across_midnight(request):
    """Usage and daily limits start afresh at midnight UTC, so a test on Ray waits that out."""
    seconds_left = -time.time() % (24 * 3600)
    if seconds_left < 120 and request.node.get_closest_marker("ray"):
        time.sleep(seconds_left + 1)


@pytest.fixture
def anyio_backend():
    """Tests that are marked `anyio` run on asyncio alone, as the product does."""
    return "asyncio"


@pytest.fixture(scope="session")
def scripted_folder(tmp_path_factory):
    from tests.support import models

    return models.save_scripted(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def agent_folder(tmp_path_factory):
    from tests.support import agent

    return agent.save(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="session")
def postgres():
    # Imported here, so that tests/engine and tests/kernels need only the engine's dependencies.
    from tests.support.postgres import running_postgres

    with running_postgres() as server:
        yield server
