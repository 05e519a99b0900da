"""Tells whether a process that a test started, or a child of one, has ended."""

import psutil


def is_gone(process):
    """An orphan that has ended stays a zombie until the machine's first process collects it."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
