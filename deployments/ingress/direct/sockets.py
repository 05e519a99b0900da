"""The folder in which a node's ingresses put their Unix sockets, for the node's proxy to find."""

import os
import stat
import tempfile
from pathlib import Path

from deployments.ingress.direct.wire import VERSION


def socket_folder(node_id: str) -> Path:
    """The folder lies beside Ray's own. Its name is short, as a socket's path has 107 bytes."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return Path(parent, f"rayloom{VERSION}-{node_id[:16]}")


def require_private(folder: Path) -> None:
    """Raises an OSError unless only this user can enter the folder.

    Whoever could would be able to read clients' keys, or to pose as a client on loopback.
    """
    found = folder.lstat()
    is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    if not is_ours or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise PermissionError(f"{folder} is not a folder that only this user can enter")
