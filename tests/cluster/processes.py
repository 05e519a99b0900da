"""Finds a cluster's processes, and freezes them."""

import contextlib
import re

import psutil


def named_processes(ancestor_pid, title):
    """The descendants of a process whose command line matches the pattern `title`."""
    found = []
    for process in psutil.Process(ancestor_pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if re.search(title, " ".join(process.cmdline())):
                found.append(process)
    return found


@contextlib.contextmanager
def frozen(*processes):
    with contextlib.ExitStack() as thaw:
        for process in processes:
            process.suspend()
            thaw.callback(process.resume)
        yield
