"""Checks a folder through which the processes of one node find each other."""

import os
import stat
from pathlib import Path


def require_private(folder: Path) -> None:
    """Raises an OSError unless only this user can enter the folder."""
    found = folder.lstat()
    is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    if not is_ours or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise PermissionError(f"{folder} is not a folder that only this user can enter")
