"""What keys and teams have used, and what they are using now."""

import operator
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

RATE_WINDOW_S = 60
ALL_KEYS = "*"
"""In a table of loads by account, this id holds the load of all keys together."""


def day_at(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(unix_time))


def today() -> str:
    """The date in UTC, which is the day that usage, `tokens_per_day` and budgets go by."""
    return day_at(time.time())


def month_of(day: str) -> str:
    return day[: len("YYYY-MM")]


class UsageScope(NamedTuple):
    """What usage is added up for."""

    day: str
    key_id: str
    model: str
    team: str = ""
    """The id of the key's team at the time of use. Empty if it had none."""
    user: str = ""
    """The user that the request named. Empty if it named none."""

    @property
    def accounts(self) -> tuple[str, ...]:
        return accounts_of(self.key_id, self.team)


def accounts_of(key_id: str, team: str) -> tuple[str, ...]:
    """The ids whose limits and budgets a key's usage counts against."""
    return (key_id, team) if team else (key_id,)


class Usage(NamedTuple):
    """What is billed. The cached tokens are counted among the prompt tokens too."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cost: int = 0
    """In trillionths (see money.py).

    It falls when a prompt turns out to be cached. Being last, it never decides which of two
    running totals is the greater.
    """

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, self, other))

    def minus(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, self, other))


class Spent(NamedTuple):
    """What a key or a team has used of its daily and monthly limits."""

    tokens_today: int = 0
    cost_today: int = 0
    cost_this_month: int = 0

    def plus(self, other: "Spent") -> "Spent":
        return Spent(*map(operator.add, self, other))

    def as_of(self, day: str, counted_on: str) -> "Spent":
        """What still counts on `day`, of amounts that were counted on another."""
        if day == counted_on:
            return self
        if month_of(day) == month_of(counted_on):
            return Spent(cost_this_month=self.cost_this_month)
        return Spent()


class Reservation(NamedTuple):
    """What running requests hold of their key's and their team's limits, until they end."""

    requests: int = 0
    tokens: int = 0
    """The most tokens that they can be billed."""
    minute_tokens: int = 0
    """The tokens that they are expected to use, which `tokens_per_minute` goes by."""
    cost: int = 0
    """The most that they can cost."""

    def plus(self, other: "Reservation") -> "Reservation":
        return Reservation(*map(operator.add, self, other))

    def minus(self, other: "Reservation") -> "Reservation":
        return Reservation(*map(operator.sub, self, other))


_NOTHING_RESERVED = Reservation()


@dataclass
class KeyLoad:
    """What a key or a team is using now, on one ingress or several."""

    reserved: Reservation = _NOTHING_RESERVED
    started: Counter[int] = field(default_factory=Counter)
    """How many requests were admitted in each recent second, by Unix time."""
    tokens: Counter[int] = field(default_factory=Counter)
    """How many tokens were used in each recent second."""

    def __add__(self, other: "KeyLoad") -> "KeyLoad":
        reserved = self.reserved.plus(other.reserved)
        return KeyLoad(reserved, self.started + other.started, self.tokens + other.tokens)

    @property
    def is_empty(self) -> bool:
        return not (self.started or self.tokens or any(self.reserved))

    def copy(self) -> "KeyLoad":
        return KeyLoad(self.reserved, self.started.copy(), self.tokens.copy())

    def without_running_requests(self) -> "KeyLoad":
        return KeyLoad(started=self.started, tokens=self.tokens)

    def forget_before(self, second: int) -> None:
        for by_second in (self.started, self.tokens):
            while by_second and (oldest := min(by_second)) < second:
                del by_second[oldest]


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
