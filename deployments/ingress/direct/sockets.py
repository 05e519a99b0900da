"""The folder in which a node's ingresses put their Unix sockets, for the node's proxy to find.

It must be private. Whoever could enter it would be able to read clients' keys, or to pose as a
client on loopback.
"""

import os
import tempfile
from pathlib import Path

from deployments.ingress.direct.wire import VERSION


def socket_folder(node_id: str) -> Path:
    """The folder lies beside Ray's own. Its name is short, as a socket's path has 107 bytes."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return Path(parent, f"rayloom{VERSION}-{node_id[:16]}")
