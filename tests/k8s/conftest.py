import pytest

from tests.support.manifests import render


@pytest.fixture(params=["cpu", "gpu"])
def overlay(request):
    return render(f"overlays/{request.param}")
