import pytest

from tests.cluster.ingresses.helpers import ingresses_that_served
from tests.support import models
from tests.support.server import eventually, serve
from tests.support.traces import receiving
from tests.support.traffic import ENDLESS, traffic
from tests.support.visibility import SCRAPE_KEY


@pytest.fixture(scope="package")
def receiver():
    with receiving() as started:
        yield started


@pytest.fixture(scope="package")
def server(tmp_path_factory, scripted_folder, postgres, receiver):
    settings = {
        "models": [
            {"name": "scripted", "source": str(scripted_folder), "num_threads": 1},
            {"name": "smol", "source": models.SMOL, "num_threads": 1},
        ],
        "ingress": {"max_replicas": 2, "target_ongoing_requests": 2, "scale_down_after_s": 3600},
        "share_prefix_cache": True,
        "incremental_streaming_output": True,
        "trusted_proxies": ["127.0.0.1"],
    }
    env = {
        "RAYLOOM_ADMIN_KEYS": "boss",
        "RAYLOOM_METRICS_KEYS": SCRAPE_KEY,
        "RAYLOOM_DATABASE_URL": postgres.new_database(),
    }
    env |= receiver.variables
    with serve(tmp_path_factory.mktemp("ingresses"), env=env, key="boss", **settings) as started:
        eventually(lambda: started.metric("rayloom_ingress_replicas") == 1)
        with traffic(started, 6, **ENDLESS | {"max_tokens": 20}):
            eventually(lambda: len(ingresses_that_served(started, "env_")) == 2, seconds=150)
        yield started
