import pytest


@pytest.fixture
def anyio_backend():
    """Tests that are marked `anyio` run on asyncio, as the ingress does."""
    return "asyncio"
