"""Agrees with Control on the Hub commits that a replica loads.

A branch can move between the starts of two replicas. So the first replica of a model resolves the
branch, Control pins the result (see control/models/pins.py), and later replicas load the pin.
"""

import asyncio
import logging
from typing import Any

from deployments.config import ModelConfig
from deployments.contracts.actors import ControlCalls
from deployments.contracts.calls import Call, ask
from deployments.contracts.reports import Commits, PinKey
from deployments.model.checkpoint.download import hub_revisions, resolve_commits

logger = logging.getLogger(__name__)

# This is long enough for Serve to restart Control.
_CONTROL_WAIT_S = 15
_RETRY_INTERVAL_S = 0.5


async def agree_on_commits(config: ModelConfig, control: Any) -> Commits:
    """Returns the commits to load: the pinned ones, or this replica's own if Control is away."""
    if not await asyncio.to_thread(hub_revisions, config):
        return {}
    key = PinKey.of(config)
    pinned = await _propose(control, key, {})
    commits = await asyncio.to_thread(resolve_commits, config, pinned)
    if pinned is None or pinned == commits:
        return commits
    # Another replica may have proposed other commits while this one was asking the Hub.
    return await _propose(control, key, commits) or commits


def describe_conflict(loaded: Commits, pinned: Commits) -> str | None:
    """Says why a replica that started without Control's answer must be replaced, if it must."""
    for repository, commit in loaded.items():
        if pinned.get(repository, commit) != commit:
            return (
                f"This replica loaded commit {commit} of {repository}, "
                f"but the model is pinned to {pinned[repository]}."
            )
    return None


async def _propose(control: Any, key: PinKey, proposal: Commits) -> Commits | None:
    """Returns the pinned commits, or None if Control does not answer in time."""
    try:
        async with asyncio.timeout(_CONTROL_WAIT_S):
            while True:
                try:
                    return await ask(control, Call(ControlCalls.pin_commits, key, proposal))
                except Exception as error:
                    logger.debug("Control did not take a proposal: %r", error)
                await asyncio.sleep(_RETRY_INTERVAL_S)
    except TimeoutError:
        logger.warning("Control does not answer, so %s chooses its commit by itself", key.model)
        return None
