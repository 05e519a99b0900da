"""A source's files, found without downloading its weights."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

GGUF_HEADER_BYTES = 16 * 2**20
"""A GGUF file's header holds its vocabulary. This is enough for 260,000 tokens."""


class Preview(NamedTuple):
    """The settings and the tokenizer are on this node. The weights may be too."""

    path: Path
    """The folder or the GGUF file that would be loaded. Such a file may itself be pending."""
    pending: frozenset[Path] = frozenset()
    """Where the weight files that are still on the Hub would lie."""
    peek: Callable[[Path, int], bytes] | None = None
    """Fetches about this many of a pending file's first bytes, or fewer if the Hub fails."""

    @property
    def is_gguf(self) -> bool:
        return self.path in self.pending or self.path.is_file()
