"""Where a request came from, and where the server listens."""

import functools
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

import psutil
from starlette.requests import HTTPConnection

_Address = IPv4Address | IPv6Address

_LONGEST_ADDRESS = 100


def is_loopback(host: str | None) -> bool:
    address = _parse_address(host)
    return address.is_loopback if address else host == "localhost"


def names_loopback(host_header: str) -> bool:
    return is_loopback(_host_of(host_header))


def listens_only_on_loopback(port: int) -> bool:
    """Serve does not tell a replica where its proxy listens, so this asks the operating system.

    The answer is False when it cannot be found out.
    """
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.Error:
        return False
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    hosts = [address[0] for address in listening if address and address[1] == port]
    return bool(hosts) and all(is_loopback(host) for host in hosts)


def client_address(
    request: HTTPConnection, trusted_proxies: Sequence[IPv4Network | IPv6Network]
) -> str | None:
    """The nearest sender that is not a trusted proxy. Only those can vouch for X-Forwarded-For."""
    local_host, _ = request.scope.get("server") or (None, None)
    # On a loopback connection, Serve's uvicorn replaces the peer with X-Forwarded-For, unchecked.
    # The real peer of such a connection is this machine.
    peer_host, _ = request.scope.get("client") or (None, None)
    client = _parse_address(local_host if is_loopback(local_host) else peer_host)
    headers = request.headers.getlist("x-forwarded-for")
    hops = [hop.strip() for header in headers for hop in header.split(",")]
    while client and hops and any(client in network for network in trusted_proxies):
        hop = hops.pop()
        earlier = _parse_address(hop) or _parse_address(_host_of(hop))
        if earlier is None:
            break
        client = earlier
    return str(client) if client else None


def _parse_address(text: str | None) -> _Address | None:
    if text is None or len(text) > _LONGEST_ADDRESS:
        return None
    return _parse_short_address(text)


@functools.lru_cache(maxsize=4096)
def _parse_short_address(text: str) -> _Address | None:
    """Parsing is slow, and most requests come from an address that has been seen before."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _host_of(authority: str) -> str | None:
    """The host in text such as "[::1]:8000", without the port and the brackets."""
    if "@" in authority:
        return None
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None
