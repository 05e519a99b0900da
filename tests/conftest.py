import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

# Triton reads this when it is first imported, which transformers may do.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from tests.support import agent, models

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of torch, transformers and the SDKs


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton reports leaks at exit


@pytest.fixture(scope="session")
def scripted_folder(tmp_path_factory):
    return models.save_scripted(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def agent_folder(tmp_path_factory):
    return agent.save(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="session")
def postgres():
    # Imported here so that tests/engine and tests/kernels/cuda need only the engine's own dependencies.
    from tests.support.postgres import running_postgres

    with running_postgres() as server:
        yield server
