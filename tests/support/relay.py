"""Lets a program in an empty network namespace reach one server, through a Unix socket.

Inside the namespace, `python relay.py SOCKET PORT COMMAND...` runs the command while it passes
connections from that port of loopback to the socket.
"""

import contextlib
import fcntl
import socket
import socketserver
import struct
import subprocess
import sys
import threading

_SET_INTERFACE_FLAGS = 0x8914
_INTERFACE_UP = 1


def _family_of(address):
    return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET


def _copy(source, destination):
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            destination.sendall(data)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def relaying(address, target):
    """Passes connections to `address` on to `target`. Each is a path, or a host and a port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(_family_of(target)) as upstream:
                upstream.connect(target)
                threading.Thread(target=_copy, args=(self.request, upstream), daemon=True).start()
                _copy(upstream, self.request)

    class Server(socketserver.ThreadingTCPServer):
        address_family = _family_of(address)
        daemon_threads = True

    with Server(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _bring_loopback_up():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network is not empty"
    with socket.socket() as any_socket:
        request = struct.pack("16sH22x", b"lo", _INTERFACE_UP)
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, request)


if __name__ == "__main__":
    path, port, *command = sys.argv[1:]
    _bring_loopback_up()
    with relaying(("127.0.0.1", int(port)), path):
        sys.exit(subprocess.call(command))
