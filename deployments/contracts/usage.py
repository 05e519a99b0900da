"""What keys have used, and what they are using now."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

RATE_WINDOW_S = 60
ALL_KEYS = "*"
"""Stands for every key together, where loads are listed by key id."""


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class UsageScope(NamedTuple):
    day: str
    key_id: str
    model: str


class Usage(NamedTuple):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass
class KeyLoad:
    """What a key is using now, on one ingress or several."""

    active: int = 0
    reserved_tokens: int = 0
    """The most that its running requests can still be billed."""
    started: Counter[int] = field(default_factory=Counter)
    """Requests by the second in which they were admitted."""

    def __add__(self, other: "KeyLoad") -> "KeyLoad":
        reserved = self.reserved_tokens + other.reserved_tokens
        return KeyLoad(self.active + other.active, reserved, self.started + other.started)

    def forget_before(self, second: int) -> None:
        self.started = Counter({at: count for at, count in self.started.items() if at >= second})


@dataclass
class Timing:
    """Of a generation's first choice."""

    usage: Usage = field(default_factory=Usage)
    first_token_s: float = 0.0
    later_tokens_s: list[float] = field(default_factory=list)
    ended_at: float = 0.0
    _begun: bool = False

    def add(self, waits_s: list[float]) -> None:
        if waits_s and not self._begun:
            self._begun, self.first_token_s, waits_s = (
                True,
                self.first_token_s + waits_s[0],
                waits_s[1:],
            )
        self.later_tokens_s += waits_s
