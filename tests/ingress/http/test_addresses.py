from ipaddress import ip_network

import pytest
from starlette.requests import Request

from deployments.ingress.http.addresses import client_address, names_loopback


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost:8000", True),
        ("[::1]:8000", True),
        ("[::ffff:127.0.0.1]", True),
        ("localhost.example.com", False),
        ("example.com@localhost", False),
        ("[::1", False),
    ],
)
def test_which_host_headers_name_this_machine(host, expected):
    assert names_loopback(host) == expected


@pytest.mark.parametrize(
    ("peer", "forwarded", "expected"),
    [
        ("192.0.2.9", "198.51.100.1", "192.0.2.9"),
        ("10.0.0.2", "198.51.100.1, 203.0.113.5, 10.0.0.3", "203.0.113.5"),
        ("10.0.0.2", "[2001:db8::1]:443", "2001:db8::1"),
        ("10.0.0.2", '"><script>', "10.0.0.2"),
    ],
)
def test_x_forwarded_for_counts_only_from_trusted_proxies(peer, forwarded, expected):
    headers = [(b"x-forwarded-for", forwarded.encode())]
    request = Request(
        {"type": "http", "client": (peer, 1), "server": ("10.0.0.1", 8000), "headers": headers}
    )
    assert client_address(request, [ip_network("10.0.0.0/8")]) == expected
