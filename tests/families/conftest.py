import pytest

from tests.support import needs
from tests.support.server import serve


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server with nothing loaded. Each test adds its own model."""
    needs.cpu_builds()
    never_loaded = {"name": "unused", "source": "/unused", "load": "manual"}
    with serve(tmp_path_factory.mktemp("families"), models=[never_loaded]) as started:
        yield started
