"""Whether Ray has room for a model's next replica, and which model should make room."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import ray

from deployments.config import ModelConfig
from deployments.control.models.lifecycle import Lifecycle

# A tolerance for floating-point error when fractions of CPUs and GPUs are added up.
_ROUNDING = 1e-6
# A replica that Ray has placed may take this long to start and send its first report.
_PROCESS_START_S = 60


@dataclass(frozen=True)
class Resources:
    """The cluster's resources as Ray counts them, by names such as "CPU" and "GPU"."""

    total: dict[str, float]
    free: dict[str, float]

    @staticmethod
    def read() -> "Resources":
        return Resources(ray.cluster_resources(), ray.available_resources())


def gpus_for(config: ModelConfig, total: dict[str, float]) -> float:
    """The GPUs that one replica takes. `num_gpus: auto` is one a rank, if the cluster has any."""
    if config.num_gpus is not None:
        return config.num_gpus
    if config.accelerator_type or total.get("GPU", 0) > 0:
        return float(config.ranks)
    return 0.0


def lacks_gpu(model: Lifecycle, models: Collection[Lifecycle], resources: Resources) -> bool:
    """Whether no GPU has room for another replica of the model.

    The answer comes from the replicas' reports. Ray's count of free GPUs would mislead, because
    it already leaves out the GPU of the awaited replica while that replica is starting.
    """
    needed = gpus_for(model.config, resources.total)
    used_by_gpu: dict[tuple[str, str], float] = defaultdict(float)
    for other in models:
        for replica in other.replicas():
            if replica.on_gpu:
                used_by_gpu[replica.node, replica.device] += gpus_for(other.config, resources.total)
    has_unused_gpu = len(used_by_gpu) < resources.total.get("GPU", 0)
    fits_on_used_gpu = any(used + needed <= 1 + _ROUNDING for used in used_by_gpu.values())
    return needed > 0 and not has_unused_gpu and not fits_on_used_gpu


def model_to_evict(models: Collection[Lifecycle], now: float) -> Lifecycle | None:
    """The idle GPU model that was used longest ago. None if a GPU is about to come free anyway."""
    on_gpus = [model for model in models if any(replica.on_gpu for replica in model.replicas())]
    if any(model.bounds == (0, 0) for model in on_gpus):
        return None
    idle = [model for model in on_gpus if model.may_sleep(after_idle_s=0, now=now)]
    return min(idle, key=lambda model: model.last_used, default=None)


def shortage(
    model: Lifecycle, models: Collection[Lifecycle], resources: Resources, overdue_s: float
) -> str | None:
    """Says which resource keeps the model's next replica from being placed, if one does.

    A shortage that Rayloom's own replicas cause is certain at once. Ray's count also covers other
    applications, but it is trusted only after a placed replica would have had time to start.
    """
    trusts_ray = overdue_s > _PROCESS_START_S
    needs = [
        ("GPU", gpus_for(model.config, resources.total), lacks_gpu(model, models, resources)),
        ("CPU", model.config.num_cpus, _lacks_cpu(model, models, resources)),
    ]
    for name, needed, lacking_by_own_count in needs:
        free = resources.free.get(name, 0)
        total = resources.total.get(name, 0)
        if lacking_by_own_count or (trusts_ray and needed > free + _ROUNDING):
            return (
                f"no free {name}: a replica needs {needed:g}, "
                f"and the cluster has {free:g} free of {total:g}"
            )
    return None


def _lacks_cpu(model: Lifecycle, models: Collection[Lifecycle], resources: Resources) -> bool:
    """Whether the running replicas leave too few CPUs for another replica of the model."""
    used = sum(other.config.num_cpus * len(other.replicas()) for other in models)
    left = max(0, resources.total.get("CPU", 0) - used)
    return model.config.num_cpus > left + _ROUNDING
