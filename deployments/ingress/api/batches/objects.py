"""A batch as clients and admins see it."""

from dataclasses import asdict
from typing import Any

from deployments.contracts.batches import Batch
from deployments.contracts.money import TRILLION

_ENDINGS = ("completed", "failed", "expired", "cancelled")


def batch_object(batch: Batch) -> dict[str, Any]:
    """OpenAI's object, with `cost` and `waiting_for` added. What is not set yet is null."""
    order = batch.order
    progress = batch.progress
    used = progress.usage
    has_ended = progress.ended_at is not None
    errors = [asdict(error) for error in progress.errors]
    ending_times = dict.fromkeys(f"{ending}_at" for ending in _ENDINGS)
    if has_ended:
        ending_times[f"{progress.status}_at"] = progress.ended_at
    return {
        "id": order.id,
        "object": "batch",
        "endpoint": order.endpoint,
        "model": progress.model,
        "status": "cancelling" if batch.cancelling_at and not has_ended else progress.status,
        "waiting_for": progress.waiting_for,
        "errors": {"object": "list", "data": errors} if errors else None,
        "input_file_id": order.input_file_id,
        "output_file_id": order.output_file_id if has_ended and progress.completed else None,
        "error_file_id": order.error_file_id if has_ended and progress.failed else None,
        "completion_window": "24h",
        "created_at": order.created_at,
        "in_progress_at": progress.in_progress_at,
        "expires_at": order.expires_at,
        # The files are written as the lines run, so finalizing takes no time.
        "finalizing_at": ending_times["completed_at"],
        "cancelling_at": batch.cancelling_at,
        **ending_times,
        "request_counts": {
            "total": progress.total,
            "completed": progress.completed,
            "failed": progress.failed,
        },
        "usage": {
            "input_tokens": used.prompt_tokens,
            "input_tokens_details": {"cached_tokens": used.cached_tokens},
            "output_tokens": used.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": progress.reasoning_tokens},
            "total_tokens": used.tokens,
        },
        "cost": used.cost / TRILLION,
        "metadata": order.metadata,
    }


def admin_batch_object(batch: Batch) -> dict[str, Any]:
    """It names the batch's key, and leaves out what the key's holder has written."""
    shown = batch_object(batch)
    shown["key_id"] = batch.order.key_id
    del shown["metadata"]
    if shown["errors"]:
        for error in shown["errors"]["data"]:
            if error["line"]:  # Such a message may quote the file.
                error["message"] = f"Line {error['line']}: {error['code']}."
    return shown
