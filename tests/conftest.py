import pytest
from hypothesis import HealthCheck, settings

from tests.support import models
from tests.support.postgres import running_postgres

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scripted_folder(tmp_path_factory):
    return models.save_scripted(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
