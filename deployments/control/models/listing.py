"""The entries of `GET /admin/models`."""

from typing import Any

from deployments.config import ModelConfig, Price
from deployments.contracts.money import MILLION, TokenPrices
from deployments.contracts.reports import ReplicaReport
from deployments.control.models.entries import Entry
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.manager import ModelManager
from deployments.control.models.model import Model
from deployments.control.models.versions import version_of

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
    unreadable = models.entries.unreadable
    entries = []
    for name, model in models.by_name.items():
        row_error = unreadable.get(name) or models.entries.partly_unreadable.get(name)
        entries.append(_describe_model(model, row_error))
    for name, error in unreadable.items():
        if name not in models.by_name:
            entries.append(_describe_unreadable(name, error))
    return entries


def _describe_unreadable(name: str, error: str) -> dict[str, Any]:
    """The entry of an added model of which only the name is known, with all the usual fields."""
    config = ModelConfig.model_construct(name=name, load="manual")
    entry = Entry(config, digest="", is_added=True, override=None)
    never_loaded = Model(entry, app_for=lambda _: "", drain_timeout_s=0, now=0)
    unknown = {"source": None, "entry": None}
    return _describe_model(never_loaded, error) | {"state": "failed"} | unknown


def _describe_model(model: Model, row_error: str | None) -> dict[str, Any]:
    current = model.current
    status = model.status
    serving = [replica for version in model.active_versions for replica in _serving(version)]
    loading = [each for version in model.active_versions for each in version.replicas("loading")]
    downloads = [replica.download for replica in loading if replica.download]
    failed_change = model.failed_change and f"Its new entry could not load: {model.failed_change}"
    return {
        "name": model.name,
        "state": status.state,
        "loaded": bool(serving),
        "accepting": status.accepting,
        "in_flight": current.in_flight,
        "memory_bytes": sum(replica.memory_bytes for replica in serving),
        "gpus": sum(map(_gpus_of, model.versions)),
        "task": current.task,
        "takes_images": any(replica.takes_images for replica in serving),
        "source": status.source,
        "version": version_of(current.app),
        "rollout": _describe_rollout(model),
        "commit": serving[0].commit if serving else None,
        "runner": serving[0].runner if serving else None,
        "tool_format": serving[0].tool_format if serving else None,
        "error": current.last_error or failed_change or row_error,
        "download": downloads[0]._asdict() if downloads else None,
        "added": model.entry.is_added,
        "entry": model.entry.config.as_written,
        "load_settings": model.entry.last_load.settings if model.entry.last_load else {},
        "tensor_parallel": current.config.ranks,
        "accelerator_type": current.config.accelerator_type,
        "min_replicas": current.min_replicas,
        "max_replicas": current.max_replicas,
        "price": _describe_price(model.entry.config.price),
        "replicas": [_describe_replica(replica) for replica in serving],
    }


def _describe_price(price: Price | None) -> dict[str, float] | None:
    if price is None:
        return None
    return {name: each / MILLION for name, each in TokenPrices.of(price)._asdict().items()}


def _describe_rollout(model: Model) -> dict[str, Any] | None:
    if rollout := model.rollout:
        return {
            "state": "rolling",
            "version": version_of(rollout.new.app),
            "error": None,
            "replicas_done": rollout.new.serving_count,
            "replicas_total": rollout.wanted_count,
        }
    if model.failed_change:
        version = version_of(model.entry_app)
        return {"state": "failed", "version": version, "error": model.failed_change}
    if model.current.app != model.entry_app:
        return {"state": "waiting", "version": version_of(model.entry_app), "error": None}
    return None


def _describe_replica(replica: ReplicaReport) -> dict[str, Any]:
    fields = {name: getattr(replica, name) for name in _SHOWN_REPLICA_FIELDS}
    return fields | {"version": version_of(replica.app)}


def _serving(version: Lifecycle) -> list[ReplicaReport]:
    return sorted(version.replicas("serving"), key=lambda replica: replica.id)


def _gpus_of(version: Lifecycle) -> float:
    return sum(replica.gpus for replica in _serving(version)) * version.config.share_of_gpu
