"""Whether Ray has room for a model's next replica, and which model should make room."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import ray

from deployments.config import ModelConfig
from deployments.control.models.lifecycle import Lifecycle

_ROUNDING = 1e-6
_PROCESS_START_S = 60


@dataclass(frozen=True)
class Resources:
    total: dict[str, float]
    free: dict[str, float]

    @staticmethod
    def read() -> "Resources":
        return Resources(ray.cluster_resources(), ray.available_resources())


def gpus_for(config: ModelConfig, total: dict[str, float]) -> float:
    return float(total.get("GPU", 0) > 0) if config.num_gpus is None else config.num_gpus


def lacks_gpu(model: Lifecycle, models: Collection[Lifecycle], resources: Resources) -> bool:
    """Goes by our replicas' reports. Ray's own count would include a replica that is placed but still starting."""
    used: dict[tuple[str, str], float] = defaultdict(float)
    for other in models:
        for replica in other.replicas():
            if replica.device != "cpu":
                used[replica.node, replica.device] += gpus_for(other.config, resources.total)
    needed = gpus_for(model.config, resources.total)
    has_room = len(used) < resources.total.get("GPU", 0) or any(
        1 - share + _ROUNDING >= needed for share in used.values()
    )
    return needed > 0 and not has_room


def model_to_evict(models: Collection[Lifecycle], now: float) -> Lifecycle | None:
    """The idle GPU model that was used longest ago, unless another is already on its way out."""
    holders = [
        model for model in models if any(replica.device != "cpu" for replica in model.replicas())
    ]
    if any(model.bounds[1] == 0 for model in holders):
        return None
    return min(
        (model for model in holders if model.is_idle(0, now)),
        key=lambda model: model.last_used,
        default=None,
    )


def shortage(
    model: Lifecycle, models: Collection[Lifecycle], resources: Resources, overdue_s: float
) -> str | None:
    """Our own count settles it at once. Ray's also sees other applications, but must first allow for a slow start."""
    cpus_left = resources.total.get("CPU", 0) - sum(
        other.config.num_cpus * len(other.replicas()) for other in models
    )
    needs = {
        "GPU": (gpus_for(model.config, resources.total), lacks_gpu(model, models, resources)),
        "CPU": (model.config.num_cpus, model.config.num_cpus > max(0, cpus_left) + _ROUNDING),
    }
    for name, (needed, lacking) in needs.items():
        free, total = resources.free.get(name, 0), resources.total.get(name, 0)
        if lacking or (overdue_s > _PROCESS_START_S and needed > free + _ROUNDING):
            return f"no free {name}: a replica needs {needed:g}, and the cluster has {free:g} free of {total:g}"
    return None
