"""That Ray's own traffic stays in the cluster, with the launcher's and the image's variables."""

import os
import select
import socket
import subprocess
import sys
from unittest import mock

import pytest

from deployments.launch.ray_settings import SERVING, apply_ray_settings

ENABLED = "RAY_USAGE_STATS_ENABLED"
REPORT_URL = "RAY_USAGE_STATS_REPORT_URL"
# Serve makes its channels with no option about proxies, so only the environment decides.
DIAL = """
import sys, grpc
channel = grpc.insecure_channel(sys.argv[1])
channel.subscribe(lambda state: None, try_to_connect=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("exported", "url"),
    [
        ({}, "http://127.0.0.1:9/"),
        ({ENABLED: "0", REPORT_URL: "theirs"}, "http://127.0.0.1:9/"),
        ({ENABLED: "1"}, None),
        ({ENABLED: "1", REPORT_URL: "theirs"}, "theirs"),
    ],
)
def test_a_usage_report_is_discarded_unless_the_operator_turns_reports_on(exported, url):
    with mock.patch.dict(os.environ, exported, clear=True):
        apply_ray_settings(ray_dashboard=False)
        assert os.environ.get(REPORT_URL) == url


@pytest.mark.parametrize(("variables", "expected"), [({}, "proxy"), (SERVING, "replica")])
def test_grpc_calls_a_replica_directly_although_https_proxy_is_set(variables, expected):
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        socket.create_server(("127.0.0.1", 0)) as replica,
    ):
        env = variables | {"https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        command = [sys.executable, "-c", DIAL, f"127.0.0.1:{replica.getsockname()[1]}"]
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as client:
            dialled, _, _ = select.select([proxy, replica], [], [], 120)
            client.kill()
        assert dialled == [{"proxy": proxy, "replica": replica}[expected]]
