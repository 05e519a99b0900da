"""Tells a server's processes apart, by the titles that Ray gives them."""

import contextlib
import re

import psutil

OTHER = "other"
_TITLES = {
    "proxy": "ray::ProxyActor",
    "ingress": "ray::ServeReplica:[^:]+:ingress",
    "replica": "ray::ServeReplica:[^:]+:model-",
    "control": "ray::ServeReplica:[^:]+:control",
    "controller": "ray::ServeController",
}


def roles(server):
    """Maps each of the server's processes to its role. Ray's own processes are `OTHER`."""
    root = psutil.Process(server.process.pid)
    found = {}
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline())
            matching = (role for role, pattern in _TITLES.items() if re.match(pattern, title))
            found[process] = next(matching, OTHER)
    return found
