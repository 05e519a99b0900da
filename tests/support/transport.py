"""Finds out from a running server's sockets how its processes call each other."""

import contextlib

import psutil


def proxy_process(server):
    """Returns Serve's HTTP proxy, which is the process that listens on the server's port."""
    for child in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(address.port == server.port for address in _listening_addresses(child)):
                return child
    raise AssertionError(f"no process of the server listens on port {server.port}")


def uses_grpc(caller, replica):
    """Whether `caller` is connected to the port on which a replica takes Serve's gRPC calls.

    In tests Ray listens for actor calls on loopback only, so a replica's one port that is open on
    every interface is that of Serve's gRPC server. A caller connects to it with its first call.
    """
    addresses = _listening_addresses(replica)
    (grpc_port,) = {address.port for address in addresses if address.ip in ("::", "0.0.0.0")}
    connected = [connection for connection in caller.net_connections() if connection.raddr]
    return any(connection.raddr.port == grpc_port for connection in connected)


def takes_direct_requests(ingress):
    """Whether a proxy has connected to the ingress's Unix socket, which then shows twice."""
    sockets = [each for each in ingress.net_connections("unix") if "/rayloom" in each.laddr]
    return len(sockets) > 1


def _listening_addresses(process):
    connections = process.net_connections()
    return [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]
