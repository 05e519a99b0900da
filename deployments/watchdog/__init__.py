"""Kills a frozen ingress, proxy or Control, so that Serve replaces it in seconds.

Serve's own health checks need minutes for that, and shorter ones would take a busy process for a
frozen one. A process on the same node can tell the two apart, so they all watch each other.
"""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import ray
from ray import serve

from deployments.watchdog.heartbeats import HeartbeatFolder, Role
from deployments.watchdog.watchdog import Watchdog

logger = logging.getLogger(__name__)

# The event loop holds only weak references to its tasks.
_tasks: set[asyncio.Task[None]] = set()


def start_watchdog(role: Role | None, count_kill: Callable[[str], None] | None = None) -> None:
    """Watches the node's other processes, and has them watch the running event loop.

    A process with no `role` only watches. `count_kill` is called with the role of each process
    that was killed on this node, in only one of the processes that pass it.
    """
    if not ray.is_initialized():
        return
    context = ray.get_runtime_context()
    name = f"rayloom-heartbeats-{context.get_node_id()[:16]}"
    folder = HeartbeatFolder(Path(context.get_temp_dir(), context.get_session_name(), name))
    watchdog = Watchdog(folder, role, _serve_can_replace, count_kill)
    _tasks.add(asyncio.create_task(watchdog.run()))


async def _serve_can_replace() -> bool:
    """Asks Ray's head and Serve's controller, and waits for as long as they are silent."""
    try:
        await asyncio.to_thread(ray.nodes)
        status = await asyncio.to_thread(serve.status)
    except Exception:
        logger.debug("Serve's controller does not answer.", exc_info=True)
        return False
    return bool(status.applications)
