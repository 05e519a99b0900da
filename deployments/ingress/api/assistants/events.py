"""The events of a streamed run."""

import copy
from typing import Any

from deployments.ingress.api.assistants.views import without_private_fields

RunEvent = tuple[str, Any]
"""An event's name and its data."""


def object_event(stage: str, subject: dict[str, Any]) -> RunEvent:
    """An event such as thread.message.created, which shows a thread, a step or a message.

    The event holds a copy, because the object goes on changing while the event waits to be stored.
    """
    return f"{subject['object']}.{stage}", copy.deepcopy(subject)


def run_event(stage: str, run: dict[str, Any]) -> RunEvent:
    """An event such as thread.run.created, which shows the run."""
    return object_event(stage, without_private_fields(run))


def delta_event(subject: dict[str, Any], delta: dict[str, Any]) -> RunEvent:
    """The event that adds to a step or a message."""
    name = f"{subject['object']}.delta"
    return name, {"id": subject["id"], "object": name, "delta": copy.deepcopy(delta)}
