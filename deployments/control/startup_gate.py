"""Keeps Serve from calling the application RUNNING before its start-up models serve.

KubeRay moves traffic to a new cluster as soon as its applications are RUNNING. The models run in
applications of their own, where a failed load never shows, so the main one has this deployment.
Its one replica does not finish starting until the models serve, and is then scaled away. Nothing
calls it, so its state changes nothing for clients.
"""

import asyncio
import contextlib
from typing import Any

from deployments.contracts.actors import ControlCalls
from deployments.contracts.calls import Call, ask
from deployments.contracts.reports import StartupState

_POLL_INTERVAL_S = 1


class StartupGate:
    """Each config's start-up gate has its own name, so it waits for that config's changes."""

    async def __init__(self, name: str, control: Any) -> None:  # type: ignore[misc]
        """Raises if a change has been dropped, so that `serve status` shows the cause."""
        state = StartupState()
        while not state.has_started:
            await asyncio.sleep(_POLL_INTERVAL_S)
            with contextlib.suppress(Exception):  # Control may be restarting.
                state = await ask(control, Call(ControlCalls.startup_state, name))
            if state.failed_changes:
                raise RuntimeError("\n".join(state.failed_changes))
