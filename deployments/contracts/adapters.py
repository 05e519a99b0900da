"""LoRA adapters, as requests name them to a replica."""

from dataclasses import dataclass
from typing import NamedTuple

from deployments.contracts.failures import Failure

ADAPTER_LOAD_FAILED = "adapter_load_failed"
"""The code of the `Failure` with which a replica refuses an adapter."""
ONLY_GENERATORS_TAKE_ADAPTERS = Failure(
    422, "Only a model that generates text takes adapters.", ADAPTER_LOAD_FAILED
)


@dataclass(frozen=True)
class Adapter:
    """An adapter's public name, and the files that the name stands for."""

    name: str
    source: str
    """A folder, or a Hub repository."""
    revision: str | None = None
    """A branch, tag or commit of a Hub repository."""
    version: str | None = None
    """The Hub commit, or a digest of a folder's files. None until a replica has resolved it.

    Only the version identifies the weights, as a name or a folder can be used again for others.
    """


class AdapterStatus(NamedTuple):
    """What an ingress needs to know of an adapter. Until it has a version, its requests wait."""

    adapter: Adapter
    error: str | None = None
    """Why the adapter could not be loaded."""
