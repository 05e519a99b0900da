"""The log of a server that `scripts/serve` started."""

from tests.support.server import eventually


def test_the_log_has_no_deprecation_notice_and_asks_for_no_export(server):
    assert "Started Serve" in server.log
    eventually(lambda: "Rayloom is ready" in server.log)
    assert "deprecat" not in server.log.lower()
    assert "export RAY_" not in server.log
