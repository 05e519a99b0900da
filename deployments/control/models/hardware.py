"""The GPUs that a model's replica asks Ray for, and the nodes that have them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import ray
from ray.util import accelerators

from deployments.config import ModelConfig

# Ray gives each node a resource whose name is this and the type of the node's GPUs.
_TYPE_PREFIX = "accelerator_type:"


class GpuNode(NamedTuple):
    """A live node that has GPUs."""

    id: str
    gpus: float
    accelerator_types: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resources:
    """The cluster's resources as Ray counts them, by names such as "CPU" and "GPU"."""

    total: dict[str, float]
    free: dict[str, float]
    gpu_nodes: tuple[GpuNode, ...]

    @staticmethod
    def read() -> "Resources":
        gpu_nodes = tuple(
            GpuNode(node["NodeID"], node["Resources"]["GPU"], _types_in(node["Resources"]))
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("GPU")
        )
        return Resources(ray.cluster_resources(), ray.available_resources(), gpu_nodes)


def gpus_for(config: ModelConfig, total: Mapping[str, float]) -> float:
    """The GPUs that one replica takes. `num_gpus: auto` is one a rank, if the cluster has any."""
    if config.num_gpus is not None:
        return config.num_gpus
    # A model that names a type wants GPUs even of a cluster that has yet to add them.
    if config.accelerator_type or total.get("GPU", 0) > 0:
        return float(config.ranks)
    return 0.0


def accelerator_for(config: ModelConfig, total: Mapping[str, float]) -> str | None:
    """The model's `accelerator_type` as the cluster or Ray spells it, as Ray minds the case."""
    wanted = config.accelerator_type
    in_cluster = _types_in(total)
    if wanted is None or wanted in in_cluster:
        return wanted
    known_to_ray = [value for name, value in vars(accelerators).items() if name.isupper()]
    spellings = (name for name in (*in_cluster, *known_to_ray) if name.lower() == wanted.lower())
    return next(spellings, wanted)


def nodes_for(config: ModelConfig, resources: Resources) -> list[GpuNode]:
    """The nodes whose GPUs are of a type that the model accepts."""
    wanted = accelerator_for(config, resources.total)
    return [
        node for node in resources.gpu_nodes if wanted is None or wanted in node.accelerator_types
    ]


def missing_hardware(config: ModelConfig, resources: Resources) -> str | None:
    """Says why no node of the cluster could hold a replica, even if all its GPUs were free."""
    wanted = accelerator_for(config, resources.total)
    nodes = nodes_for(config, resources)
    if wanted and not nodes:
        present = ", ".join(_types_in(resources.total)) or "none"
        return f"no node has the accelerator_type {wanted}; the cluster's types are: {present}"
    needed = gpus_for(config, resources.total)
    most = max((node.gpus for node in nodes), default=0)
    if needed > max(1, most):
        kind = f"{wanted} GPUs" if wanted else "GPUs"
        return f"a replica needs {needed:g} {kind} on one node, and no node has more than {most:g}"
    return None


def _types_in(resources: Mapping[str, float]) -> tuple[str, ...]:
    names = sorted(name for name in resources if name.startswith(_TYPE_PREFIX))
    return tuple(name.removeprefix(_TYPE_PREFIX) for name in names)
