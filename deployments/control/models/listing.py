"""The entries of `GET /admin/models`."""

from typing import Any

from deployments.config import ModelConfig
from deployments.contracts.reports import ReplicaReport
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.manager import ModelManager

_SHOWN_REPLICA_FIELDS = (
    "id",
    "node",
    "pid",
    "pids",
    "device",
    "devices",
    "ranks",
    "weight_bytes",
    "commit",
    "runner",
    "kernels",
    "fallbacks",
    "in_flight",
    "kv_blocks",
    "kv_blocks_used",
)


def describe_models(models: ModelManager) -> list[dict[str, Any]]:
    """One entry for each model, with the configured models first."""
    entries = []
    for name, model in models.by_name.items():
        row_error = models.unreadable_entries.get(name) or models.unreadable_overrides.get(name)
        entries.append(_describe_model(model, models.is_added(model), model.error or row_error))
    for name, error in models.unreadable_entries.items():
        if name not in models.by_name:
            entries.append(_describe_unreadable(name, error))
    return entries


def _describe_unreadable(name: str, error: str) -> dict[str, Any]:
    """The entry of an added model of which only the name is known, with all the usual fields."""
    config = ModelConfig.model_construct(name=name, load="manual")
    never_loaded = Lifecycle(config, app="", override=None, drain_timeout_s=0, now=0)
    return _describe_model(never_loaded, is_added=True, error=error) | {"state": "failed"}


def _describe_model(model: Lifecycle, is_added: bool, error: str | None) -> dict[str, Any]:
    serving = sorted(model.replicas("serving"), key=lambda replica: replica.id)
    downloads = [replica.download for replica in model.replicas("loading") if replica.download]
    return {
        "name": model.config.name,
        "state": model.state,
        "loaded": bool(serving),
        "accepting": model.status.accepting,
        "in_flight": model.in_flight,
        "memory_bytes": sum(replica.memory_bytes for replica in serving),
        "gpus": sum(replica.gpus for replica in serving) * model.config.share_of_gpu,
        "task": model.task,
        "takes_images": any(replica.takes_images for replica in serving),
        "commit": serving[0].commit if serving else None,
        "runner": serving[0].runner if serving else None,
        "tool_format": serving[0].tool_format if serving else None,
        "error": error,
        "download": downloads[0]._asdict() if downloads else None,
        "added": is_added,
        "tensor_parallel": model.config.ranks,
        "accelerator_type": model.config.accelerator_type,
        "min_replicas": model.min_replicas,
        "max_replicas": model.max_replicas,
        "replicas": [_describe_replica(replica) for replica in serving],
    }


def _describe_replica(replica: ReplicaReport) -> dict[str, Any]:
    return {name: getattr(replica, name) for name in _SHOWN_REPLICA_FIELDS}
