"""Where a request came from, and where the server listens."""

import contextlib
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

import psutil
from starlette.requests import HTTPConnection


def _parse(text: str | None) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text or "")
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _host_of(authority: str) -> str | None:
    """Without the port and the brackets."""
    with contextlib.suppress(ValueError):
        return None if "@" in authority else urlsplit(f"//{authority}").hostname
    return None


def is_loopback(host: str | None) -> bool:
    address = _parse(host)
    return address.is_loopback if address else host == "localhost"


def names_loopback(host_header: str) -> bool:
    return is_loopback(_host_of(host_header))


def listens_only_on_loopback(port: int) -> bool:
    """Serve does not tell a replica where its proxy is bound, so this asks the system. False when unsure."""
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.Error:
        return False
    hosts = [
        s.laddr[0]
        for s in sockets
        if s.status == psutil.CONN_LISTEN and s.laddr and s.laddr[1] == port
    ]
    return bool(hosts) and all(map(is_loopback, hosts))


def client_address(
    request: HTTPConnection, trusted: Sequence[IPv4Network | IPv6Network]
) -> str | None:
    """The nearest hop that is not a trusted proxy."""
    local = (request.scope.get("server") or [None])[0]
    # For a loopback peer, Serve's uvicorn has already believed X-Forwarded-For; undo that.
    client = _parse(local if is_loopback(local) else request.client and request.client.host)
    hops = [
        hop.strip()
        for header in request.headers.getlist("x-forwarded-for")
        for hop in header.split(",")
    ]
    while client and hops and any(client in network for network in trusted):
        hop = hops.pop()
        if (earlier := _parse(hop) or _parse(_host_of(hop))) is None:
            break
        client = earlier
    return str(client) if client else None
