"""The speech engine's unit of work, and what comes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from deployments.contracts.requests import Tenant
from deployments.engine.speech.network import Samples


class WindowOutput(NamedTuple):
    """A window's tokens since its last output: a closed segment, or what is left at its end."""

    token_ids: list[int]
    logprobs: list[float]
    language: str | None
    no_speech_probability: float
    is_last: bool


@dataclass(eq=False)
class Window:
    """Up to 30 seconds of audio, and how to transcribe it."""

    tenant: Tenant
    samples: Samples
    deliver: Callable[[WindowOutput | Exception], None]
    """Called on one of the engine's threads."""
    prompt: list[int] = field(default_factory=list)
    language: str | None = None
    """If this is None, a multilingual model detects it."""
    translate: bool = False
    temperature: float = 0.0
    written: list[int] = field(default_factory=list)
    """The tokens so far. A window that was begun elsewhere continues after them."""
    is_over: bool = False
    """Set by the engine at the window's end, or by its owner to cancel it."""

    # The rest is the engine's own.
    position: int = 0
    """Where in the decoder the last written token goes."""
    unsent_logprobs: list[float] = field(default_factory=list)
    no_speech_probability: float = 0.0

    def fail(self, error: Exception) -> None:
        self.is_over = True
        self.deliver(error)
