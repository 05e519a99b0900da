"""Shows stored runs, steps and messages as clients see them.

The job of a cancelled or lost run never wrote an ending. Its stored objects still say that they
are in progress, so their endings are worked out here from the state of the run's record.
"""

from typing import Any

from deployments.contracts.records import Record, RecordState

ACTIVE_STATES = ("running", "waiting")
INTERRUPTED_STATES = ("cancelled", "lost")

# A run's stored body has these fields beyond OpenAI's. `unshown_calls` holds the rounds of tool
# calls, with their outputs, that no message of the thread has been written after yet.
_PRIVATE_FIELDS = ("steps", "unshown_calls", "reasoning_effort")
_LOST = {"code": "server_error", "message": "The server that was running this run stopped."}
_INCOMPLETE_REASONS = {"cancelled": "run_cancelled", "lost": "run_failed"}


def without_private_fields(run: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in run.items() if name not in _PRIVATE_FIELDS}


def run_object(record: Record) -> dict[str, Any]:
    run = without_private_fields(record.body)
    if record.state in INTERRUPTED_STATES:
        run.update(_interruption_fields(record), required_action=None, expires_at=None)
    return run


def step_objects(run: Record) -> list[dict[str, Any]]:
    """A run's steps, oldest first."""
    steps: list[dict[str, Any]] = run.body["steps"]
    if run.state not in INTERRUPTED_STATES:
        return steps
    ending = _interruption_fields(run)
    return [step | ending if step["status"] == "in_progress" else step for step in steps]


def unfinished_message_object(message: dict[str, Any], run_state: RecordState) -> dict[str, Any]:
    """A message that is stored as in progress, given the state of the run that was writing it."""
    if run_state not in INTERRUPTED_STATES:
        return message
    details = {"reason": _INCOMPLETE_REASONS[run_state]}
    return message | {"status": "incomplete", "incomplete_details": details}


def _interruption_fields(run: Record) -> dict[str, Any]:
    if run.state == "cancelled":
        return {"status": "cancelled", "last_error": None}
    if run.body["status"] == "requires_action":  # The client never sent its tool outputs.
        return {"status": "expired", "last_error": None}
    return {"status": "failed", "last_error": _LOST}
