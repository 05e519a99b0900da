"""Ties a replica and its other ranks together: they load together, and they end together."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from deployments.config import ModelConfig
from deployments.model.ranks.processes import RankProcesses

logger = logging.getLogger(__name__)


@contextmanager
def starting_ranks(
    config: ModelConfig, on_gpus: bool, stall_timeout_s: float
) -> Iterator[RankProcesses | None]:
    """Wraps a replica's load. If that fails, the ranks end; after it, their fault ends the replica.

    Gives None for a model with one rank.
    """
    if config.ranks == 1:
        yield None
        return
    ranks = RankProcesses(config.ranks, on_gpus)
    try:
        yield ranks
        ranks.serve(stall_timeout_s, on_fault=partial(_end_replica, config.name))
    except BaseException:
        ranks.close()
        raise


def _end_replica(model: str, cause: str) -> None:
    """Exits the replica's process at once.

    There is no orderly way out, as the engine's thread may be inside a collective for good.
    Ray tells each ingress, whose streams fail over, and Serve starts a new replica.
    """
    logger.error("A replica of %s ends, as %s", model, cause)
    os._exit(1)
