import threading

import pytest
from huggingface_hub import constants

from tests.model.checkpoint.mock_hub import MockHub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub that huggingface_hub is pointed at, with an empty cache."""
    with MockHub() as server:
        file_url = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        # Calls that were left behind must end before the port is free for another server to take.
        server.failure = 400
        server.resume.set()
        for thread in threading.enumerate():
            if thread.name == "ask-hub":
                thread.join()
        server.shutdown()
