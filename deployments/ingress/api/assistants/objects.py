"""Makes the objects of the Assistants API, which are plain dicts, stored as clients see them."""

import hashlib
import time
import uuid
from typing import Any

# Each of these is both an object's `object` field and the `kind` of its record.
ASSISTANT = "assistant"
THREAD = "thread"
MESSAGE = "thread.message"
RUN = "thread.run"
STEP = "thread.run.step"
"""Steps have no records of their own. They are stored inside their run."""

_ID_PREFIXES = {ASSISTANT: "asst", THREAD: "thread", MESSAGE: "msg", RUN: "run", STEP: "step"}


def new_object(kind: str, **fields: Any) -> dict[str, Any]:
    return {
        "id": f"{_ID_PREFIXES[kind]}_{uuid.uuid4().hex}",
        "object": kind,
        "created_at": int(time.time()),
        **fields,
    }


def id_within_run(kind: str, run_id: str, step_number: int) -> str:
    """The id of a run's step, or of that step's message. Every ingress works out the same one."""
    digest = hashlib.sha256(f"{kind} {run_id} {step_number}".encode()).hexdigest()
    return f"{_ID_PREFIXES[kind]}_{digest[:32]}"


def new_message(
    thread_id: str, role: str, content: list[dict[str, Any]], **overrides: Any
) -> dict[str, Any]:
    message = new_object(
        MESSAGE,
        assistant_id=None,
        run_id=None,
        completed_at=None,
        incomplete_at=None,
        incomplete_details=None,
        thread_id=thread_id,
        role=role,
        content=content,
        status="completed",
        attachments=[],
        metadata={},
    )
    return message | overrides


def text_block(text: str) -> dict[str, Any]:
    """An entry of a message's `content`."""
    return {"type": "text", "text": {"value": text, "annotations": []}}


def deletion_object(kind: str, object_id: str) -> dict[str, Any]:
    """The reply to a DELETE."""
    return {"id": object_id, "object": f"{kind}.deleted", "deleted": True}
