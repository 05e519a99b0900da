import pytest

from tests.support import needs
from tests.support.server import serve


def pytest_generate_tests(metafunc):
    """Ray only carries the calls, and each replica takes seconds to start.

    So a file's `name_on_ray` is one of its `USUALLY_ON_RAY`, unless --every-family asks for all.
    """
    if "name_on_ray" in metafunc.fixturenames:
        file = metafunc.module
        wants_all = metafunc.config.getoption("every_family")
        metafunc.parametrize("name_on_ray", file.FAMILIES if wants_all else file.USUALLY_ON_RAY)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server with nothing loaded. Each test adds its own model."""
    needs.cpu_builds()
    never_loaded = {"name": "unused", "source": "/unused", "load": "manual"}
    with serve(tmp_path_factory.mktemp("families"), models=[never_loaded]) as started:
        yield started
