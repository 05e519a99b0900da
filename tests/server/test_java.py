"""Java's client under `rayloom serve`. tests/project/test_install.py has a bare `serve run`."""

from tests.support import java, models


def test_the_jdks_client_completes_a_chat_and_a_stream(server):
    java.assert_chats_and_streams(server, models.SMOL)
