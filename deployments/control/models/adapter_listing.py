"""The entries of `GET /admin/adapters`."""

from typing import Any, Literal

from deployments.control.models.adapters import AdapterRegistry, TrackedAdapter
from deployments.control.models.manager import ModelManager

AdapterState = Literal["pending", "ready", "failed"]
"""A "pending" adapter has not been loaded yet, as when its base is asleep."""


def describe_adapters(adapters: AdapterRegistry, models: ModelManager) -> list[dict[str, Any]]:
    """One entry for each adapter, with the configured adapters first."""
    entries = [describe_adapter(each, adapters, models) for each in adapters.by_name.values()]
    for name, error in adapters.unreadable.items():
        unknown = dict.fromkeys(("model", "source", "revision", "version"))
        known = {"state": "failed", "error": error, "added": True, "replicas": []}
        entries.append({"name": name} | unknown | known)
    return entries


def describe_adapter(
    tracked: TrackedAdapter, adapters: AdapterRegistry, models: ModelManager
) -> dict[str, Any]:
    entry = tracked.entry
    base = models.by_name.get(entry.model)
    versions = base.active_versions if base else []
    replicas = [replica for version in versions for replica in version.replicas("serving")]
    error = adapters.conflict(entry) or tracked.error
    if tracked.version:
        # An adapter that loaded once may fail later, as when a node lacks its folder.
        for replica in replicas:
            error = error or replica.adapter_errors.get(tracked.version)
    return {
        "name": entry.config.name,
        "model": entry.model,
        "source": entry.config.source,
        "revision": entry.config.revision,
        "version": tracked.version,
        "state": _state(tracked.version, error),
        "error": error,
        "added": entry.is_added,
        "replicas": sorted(each.id for each in replicas if tracked.version in each.adapters),
    }


def _state(version: str | None, error: str | None) -> AdapterState:
    if error:
        return "failed"
    return "ready" if version else "pending"
