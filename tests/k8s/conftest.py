import pytest

from tests.support.manifests import render


@pytest.fixture(params=["cpu", "gpu", "production"])
def overlay(request):
    return render(f"overlays/{request.param}")


@pytest.fixture
def production():
    return render("overlays/production")
