"""One server with keys, which the API, the command and the console manage in turn."""

import pytest

from tests.support import models
from tests.support.server import serve
from tests.support.traces import receiving
from tests.support.visibility import SCRAPE_KEY

ADMIN, FROM_ENV, FROM_FILE = "admin-secret", "env-secret", "file-secret"
ORIGIN = "https://chat.example.com"


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("access")


@pytest.fixture(scope="package")
def receiver():
    with receiving() as started:
        yield started


@pytest.fixture(scope="package")
def server(folder, scripted_folder, receiver):
    (folder / "keys").write_text(FROM_FILE)
    env = {
        "RAYLOOM_ADMIN_KEYS": ADMIN,
        "RAYLOOM_API_KEYS": FROM_ENV,
        "RAYLOOM_METRICS_KEYS": SCRAPE_KEY,
        "RAYLOOM_API_KEYS_FILE": str(folder / "keys"),
        **receiver.variables,
    }
    settings = {
        "models": [
            {"name": "smol", "source": models.SMOL},
            {"name": "scripted", "source": str(scripted_folder)},
        ],
        "key_defaults": {"requests_per_minute": 5000},
        "max_concurrent_requests": 4,
        "cors_origins": [ORIGIN.upper() + "/"],
        "access_log_file": str(folder / "access.log"),
    }
    with serve(
        folder, env=env | {"RAYLOOM_DATABASE_URL": f"sqlite:///{folder}/db"}, key=ADMIN, **settings
    ) as started:
        yield started
