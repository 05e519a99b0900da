"""LoRA adapters, as requests name them to a replica."""

from dataclasses import dataclass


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
