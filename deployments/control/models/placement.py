"""Whether Ray has room for a model's next replica, and which models should make room."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from deployments.control.models.hardware import (
    GpuNode,
    Resources,
    accelerator_for,
    gpus_for,
    missing_hardware,
    nodes_for,
)
from deployments.control.models.lifecycle import Lifecycle

# A tolerance for floating-point error when fractions of CPUs and GPUs are added up.
_ROUNDING = 1e-6
# A replica that Ray has placed may take this long to start and send its first report.
_PROCESS_START_S = 60


def lacks_gpu(model: Lifecycle, models: Collection[Lifecycle], resources: Resources) -> bool:
    """Whether the replicas of `models` leave no node with the GPUs for another of `model`.

    The answer comes from the replicas' reports. Ray's count of free GPUs would mislead, because
    it already leaves out the GPUs of the awaited replica while that replica is starting.
    """
    needed = gpus_for(model.config, resources.total)
    nodes = nodes_for(model.config, resources)
    return needed > 0 and all(_room_on(node, models) + _ROUNDING < needed for node in nodes)


def models_to_evict(
    model: Lifecycle, models: Collection[Lifecycle], resources: Resources, now: float
) -> list[Lifecycle]:
    """The idle models that must sleep to make room for `model`, the longest idle by preference.

    There are none if the room is about to come free anyway, or if even all of them are too few.
    """
    staying = [other for other in models if other.bounds != (0, 0)]
    idle = [other for other in staying if other.may_sleep(after_idle_s=0, now=now)]

    def makes_room(evicted: Collection[Lifecycle]) -> bool:
        remaining = [other for other in staying if other not in evicted]
        return not lacks_gpu(model, remaining, resources)

    if not makes_room(idle):
        return []
    evicted = idle
    for spared in sorted(idle, key=lambda other: other.last_used, reverse=True):
        others = [other for other in evicted if other is not spared]
        if makes_room(others):
            evicted = others
    return evicted


def shortage(
    model: Lifecycle, models: Collection[Lifecycle], resources: Resources, overdue_s: float
) -> str | None:
    """Says which resource keeps the model's next replica from being placed, if one does.

    A shortage that Rayloom's own replicas cause is certain at once. Ray's count also covers other
    applications, but it is trusted only after a placed replica would have had time to start.
    """
    if missing := missing_hardware(model.config, resources):
        return f"{missing}. If the cluster is adding such a node, raise placement_timeout_s"
    trusts_ray = overdue_s > _PROCESS_START_S
    gpus = gpus_for(model.config, resources.total)
    is_taken = trusts_ray and gpus > resources.free.get("GPU", 0) + _ROUNDING
    if lacks_gpu(model, models, resources) or is_taken:
        return _describe_shortage("GPU", gpus, resources) + _where_needed(model, resources)
    cpus = model.config.num_cpus
    is_taken = trusts_ray and cpus > resources.free.get("CPU", 0) + _ROUNDING
    if _lacks_cpu(model, models, resources) or is_taken:
        return _describe_shortage("CPU", cpus, resources)
    return None


def _room_on(node: GpuNode, models: Iterable[Lifecycle]) -> float:
    """The most that one more replica could get: all the unused GPUs, or else a part of one."""
    used_by_gpu: dict[str, float] = defaultdict(float)
    for model in models:
        for replica in model.replicas():
            if replica.on_gpu and replica.node == node.id:
                for device in replica.devices:
                    used_by_gpu[device] += model.config.share_of_gpu
    unused = node.gpus - len(used_by_gpu)
    if unused > 0:
        return unused
    return max((1 - used for used in used_by_gpu.values()), default=0)


def _lacks_cpu(model: Lifecycle, models: Collection[Lifecycle], resources: Resources) -> bool:
    """Whether the running replicas leave too few CPUs for another replica of the model."""
    used = sum(other.config.num_cpus * len(other.replicas()) for other in models)
    left = max(0, resources.total.get("CPU", 0) - used)
    return model.config.num_cpus > left + _ROUNDING


def _describe_shortage(name: str, needed: float, resources: Resources) -> str:
    free = resources.free.get(name, 0)
    total = resources.total.get(name, 0)
    return (
        f"no free {name}: a replica needs {needed:g}, "
        f"and the cluster has {free:g} free of {total:g}"
    )


def _where_needed(model: Lifecycle, resources: Resources) -> str:
    """Explains why the cluster's free GPUs may be of no use to the model."""
    conditions = []
    if model.config.ranks > 1:
        conditions.append("on one node")
    if accelerator := accelerator_for(model.config, resources.total):
        conditions.append(f"of the type {accelerator}")
    if not conditions:
        return ""
    return f"; this model's GPUs must be {' and '.join(conditions)}"
