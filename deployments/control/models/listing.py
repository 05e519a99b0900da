"""The entries of `GET /admin/models`."""

from typing import Any

from deployments.contracts.reports import ReplicaReport
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.manager import ModelManager

_SHOWN_REPLICA_FIELDS = (
    "id",
    "node",
    "pid",
    "device",
    "runner",
    "kernels",
    "fallbacks",
    "in_flight",
    "kv_blocks",
    "kv_blocks_used",
)


def describe_models(models: ModelManager) -> list[dict[str, Any]]:
    """One entry for each model, with the configured models first."""
    return [_describe_model(model, models.is_added(model)) for model in models.by_name.values()]


def _describe_model(model: Lifecycle, is_added: bool) -> dict[str, Any]:
    serving = sorted(model.replicas("serving"), key=lambda replica: replica.id)
    downloads = [replica.download for replica in model.replicas("loading") if replica.download]
    return {
        "name": model.config.name,
        "state": model.state,
        "loaded": bool(serving),
        "accepting": model.status.accepting,
        "in_flight": model.in_flight,
        "memory_bytes": sum(replica.memory_bytes for replica in serving),
        "task": model.task,
        "takes_images": any(replica.takes_images for replica in serving),
        "runner": serving[0].runner if serving else None,
        "tool_format": serving[0].tool_format if serving else None,
        "error": model.error,
        "download": downloads[0]._asdict() if downloads else None,
        "added": is_added,
        "min_replicas": model.min_replicas,
        "max_replicas": model.max_replicas,
        "replicas": [_describe_replica(replica) for replica in serving],
    }


def _describe_replica(replica: ReplicaReport) -> dict[str, Any]:
    return {name: getattr(replica, name) for name in _SHOWN_REPLICA_FIELDS}
