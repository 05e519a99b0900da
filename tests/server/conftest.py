import pytest

from tests.support import models, needs, pictures
from tests.support.server import serve


@pytest.fixture(scope="package")
def vision_folder(tmp_path_factory):
    return pictures.save_vision_model(tmp_path_factory.mktemp("vision"))


@pytest.fixture(scope="package")
def server(tmp_path_factory, scripted_folder, agent_folder, vision_folder):
    needs.cpu_builds()
    drafted = {"draft_model": str(scripted_folder)}
    entries = [
        {"name": models.SMOL},
        {"name": models.GPT2},
        {"name": "scripted", "source": str(scripted_folder), "max_generation_tokens": 50},
        {"name": "agent", "source": str(agent_folder)},
        {"name": "narrow", "source": models.SMOL, "max_batch_size": 1, "max_queued_requests": 1}
        | drafted,
        {"name": "vision", "source": str(vision_folder)},
        {"name": models.EMBEDDER},
        {"name": models.RERANKER},
        {"name": "broken", "source": "/no/such/model"},
    ]
    with serve(
        tmp_path_factory.mktemp("server"), models=entries, keep_alive_s=0.3, max_body_mb=8
    ) as started:
        yield started
