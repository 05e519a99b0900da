"""What keys have used, and what they are using now."""

import operator
import time
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

RATE_WINDOW_S = 60
ALL_KEYS = "*"
"""In a table of loads by key id, this id holds the load of all keys together."""


def today() -> str:
    """The date in UTC, which is the day that usage and `tokens_per_day` go by."""
    return time.strftime("%Y-%m-%d", time.gmtime())


class UsageScope(NamedTuple):
    """Usage is added up for each day, key and model."""

    day: str
    key_id: str
    model: str


class Usage(NamedTuple):
    """What is billed. The cached tokens are counted among the prompt tokens too."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, self, other))

    def minus(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, self, other))


@dataclass
class KeyLoad:
    """What a key is using now, on one ingress or several."""

    active: int = 0
    """The key's running requests."""
    reserved_tokens: int = 0
    """The most tokens that those requests can be billed."""
    started: Counter[int] = field(default_factory=Counter)
    """How many requests were admitted in each recent second, by Unix time."""

    def __add__(self, other: "KeyLoad") -> "KeyLoad":
        names = [each.name for each in fields(self)]
        return KeyLoad(*(getattr(self, name) + getattr(other, name) for name in names))

    def copy(self) -> "KeyLoad":
        return self + KeyLoad()

    def without_running_requests(self) -> "KeyLoad":
        return replace(self, active=0, reserved_tokens=0)

    def forget_before(self, second: int) -> None:
        self.started = Counter({at: count for at, count in self.started.items() if at >= second})


@dataclass
class Timing:
    """How long the tokens of a generation's first choice took, for Lemonade's /stats."""

    usage: Usage = field(default_factory=Usage)
    first_token_s: float = 0.0
    """Starts as the time until a replica accepted the request. `add` adds the engine's part."""
    later_tokens_s: list[float] = field(default_factory=list)
    ended_at: float = 0.0
    """A Unix time, or 0 while the generation runs."""
    _has_first_token: bool = False

    def add(self, waits_s: list[float]) -> None:
        """Takes the time that the engine spent on each of some new tokens."""
        if waits_s and not self._has_first_token:
            self._has_first_token = True
            self.first_token_s += waits_s[0]
            waits_s = waits_s[1:]
        self.later_tokens_s += waits_s
