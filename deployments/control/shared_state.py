"""A small named actor that outlives Control. The scaling policy reads intent from it."""

from typing import Any

import ray

from deployments.control.policy import SHARED_STATE_NAME, SHARED_STATE_NAMESPACE

ON_HEAD_NODE = {"node:__internal_head__": 0.001}

Intents = dict[tuple[str, str], tuple[int, int]]
"""The floor and the ceiling, by Serve application and deployment."""


class SharedState:
    """Keyed by the publishing application, as a Ray cluster may run more than one Rayloom."""

    def __init__(self) -> None:
        self._intents: dict[str, Intents] = {}
        self._metrics: dict[str, bytes] = {}

    def publish(self, owner: str, intents: Intents) -> None:
        self._intents[owner] = intents

    def bounds(self, app: str, deployment: str) -> tuple[int, int] | None:
        return next(
            (
                found[app, deployment]
                for found in self._intents.values()
                if (app, deployment) in found
            ),
            None,
        )

    def keep_metrics(self, owner: str, pickled: bytes) -> None:
        self._metrics[owner] = pickled

    def kept_metrics(self, owner: str) -> bytes | None:
        return self._metrics.get(owner)


def open_shared_state() -> Any:
    options = {"lifetime": "detached", "get_if_exists": True, "max_restarts": -1, "num_cpus": 0}
    actor: Any = ray.remote(SharedState)
    return actor.options(
        name=SHARED_STATE_NAME, namespace=SHARED_STATE_NAMESPACE, resources=ON_HEAD_NODE, **options
    ).remote()
