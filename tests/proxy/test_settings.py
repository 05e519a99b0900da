"""What `middlewares` gives Serve."""

from unittest import mock

import pytest

from deployments.proxy import middlewares
from deployments.proxy.slow_clients import SlowClientMiddleware
from deployments.serve_variables import SLOW_CLIENT_PROTECTION, describe_proxy_gaps
from deployments.validation import ConfigError


@pytest.mark.parametrize("value", ["0", " False ", "OFF"])
def test_the_direct_path_can_be_turned_off(monkeypatch, value):
    monkeypatch.setenv("RAYLOOM_DIRECT_PATH", value)
    watchdog, slow_clients = middlewares()
    assert watchdog.cls(mock.sentinel.serve) is mock.sentinel.serve
    assert slow_clients.cls is SlowClientMiddleware


def test_a_value_that_is_no_switch_is_named(monkeypatch):
    monkeypatch.setenv("RAYLOOM_DIRECT_PATH", "fast")
    with pytest.raises(ConfigError, match=r"RAYLOOM_DIRECT_PATH should be 1 or 0 \(got 'fast'\)"):
        middlewares()


def test_an_operators_middleware_is_never_skipped(caplog):
    async def check_caller(scope, receive, send): ...

    direct_path, *_ = middlewares()
    assert direct_path.cls(check_caller) is check_caller
    assert "other middleware is listed before" in caplog.text


def test_the_log_says_that_a_proxy_without_our_middleware_lacks_the_direct_path():
    assert "direct path" in describe_proxy_gaps({})
    assert "direct path" not in describe_proxy_gaps(SLOW_CLIENT_PROTECTION)
