"""A stored run as clients see it. One that was stopped from outside has only its writer's last snapshot."""

from typing import Any

from deployments.contracts.records import Record, RecordState

PRIVATE = ("steps", "unshown_calls", "reasoning_effort")
_LOST = {"code": "server_error", "message": "The server that was running this run stopped."}


def public(run: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in run.items() if name not in PRIVATE}


def standing_run(record: Record) -> dict[str, Any]:
    run = record.body
    if record.state not in ("cancelled", "lost"):
        return run
    status = (
        "cancelled"
        if record.state == "cancelled"
        else "expired"
        if run["status"] == "requires_action"
        else "failed"
    )
    ending = {"status": status, "last_error": _LOST if status == "failed" else None}
    steps = [step | ending if step["status"] == "in_progress" else step for step in run["steps"]]
    return run | ending | {"steps": steps, "required_action": None, "expires_at": None}


def cut_message(message: dict[str, Any], run_state: RecordState) -> dict[str, Any]:
    if reason := {"cancelled": "run_cancelled", "lost": "run_failed"}.get(run_state):
        return message | {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return message
