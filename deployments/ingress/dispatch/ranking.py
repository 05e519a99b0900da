"""Picks the replica for a call: the one with its adapter and its prefix, unless it is too busy."""

import random
import time
from collections import OrderedDict, defaultdict
from typing import NamedTuple

from deployments.contracts.channels import RoutingStats

_REMEMBERED_PREFIXES = 50_000
# A replica is too busy when its load exceeds the least load by this factor, plus the slack.
_BUSIER_FACTOR = 1.5
# A replica that was sent a call is taken to hold the call's adapter until its own word can arrive.
_ADAPTER_ASSUMED_HELD_S = 10


class Affinity(NamedTuple):
    """What a call would like its replica to have in memory."""

    prefixes: tuple[bytes, ...] = ()
    """Hashes of the prompt's prefixes, from the shortest to the whole prompt."""
    adapter: str | None = None
    """The version of the LoRA adapter that the call needs."""


class _CacheMatch(NamedTuple):
    """How much of a prompt a replica probably has in its prefix cache."""

    prefixes: int
    continues_conversation: bool
    """Whether the match is a whole earlier prompt, and not just a shared system message."""


class Ranking:
    """Goes by what this ingress has sent each replica, and by what the replicas report."""

    def __init__(self) -> None:
        self.slack = 1.0
        """How many more calls than the others a replica may have, and keep its claim on a call."""
        self.held_adapters: dict[str, tuple[str, ...]] = {}
        """By replica, the versions of the adapters in its memory, as Control last said."""
        self._stats: dict[str, RoutingStats] = {}
        self._sent: dict[str, OrderedDict[bytes, bool]] = defaultdict(OrderedDict)
        """The prefixes sent to each replica, oldest first, and whether each was a whole prompt."""
        self._adapters_sent: OrderedDict[tuple[str, str], float] = OrderedDict()
        """When a replica was last sent a call for an adapter's version, oldest first."""

    def adopt(self, stats: dict[str, RoutingStats]) -> None:
        """Takes the running replicas' reports, and forgets the replicas that are gone."""
        self._stats = stats
        for gone in self._sent.keys() - stats.keys():
            del self._sent[gone]

    def choose(self, loads: dict[str, int], affinity: Affinity) -> str:
        """Returns one of the replicas in `loads`, and notes that the call goes there."""
        self._forget_old_adapter_calls()
        least_load = min(loads.values())

        def sort_key(replica: str) -> tuple[bool, bool, bool, int, int, float]:
            match = self._cache_match(replica, affinity.prefixes)
            # A prefix that many requests share is worth caching on a second replica. The history
            # of one conversation is not, so its next turn puts up with a busier replica.
            slack = 2 * self.slack if match.continues_conversation else self.slack
            too_busy = loads[replica] > _BUSIER_FACTOR * least_load + slack
            must_load = self._lacks_adapter(replica, affinity.adapter)
            # A replica that cannot load the adapter looks idle, as it refuses each call at once.
            cannot_load = affinity.adapter in self._stats[replica].get("refused_adapters", ())
            return (
                cannot_load,
                too_busy,
                must_load,
                -match.prefixes,
                loads[replica],
                random.random(),
            )

        chosen = min(loads, key=sort_key) if len(loads) > 1 else next(iter(loads))
        self._note_choice(chosen, affinity)
        return chosen

    def _note_choice(self, replica: str, affinity: Affinity) -> None:
        if affinity.adapter:
            self._adapters_sent[replica, affinity.adapter] = time.monotonic()
            self._adapters_sent.move_to_end((replica, affinity.adapter))
        sent = self._sent[replica]
        for prefix in affinity.prefixes:
            sent[prefix] = prefix == affinity.prefixes[-1]
            sent.move_to_end(prefix)
        while len(sent) > _REMEMBERED_PREFIXES:
            sent.popitem(last=False)

    def _forget_old_adapter_calls(self) -> None:
        oldest_kept = time.monotonic() - _ADAPTER_ASSUMED_HELD_S
        while self._adapters_sent and next(iter(self._adapters_sent.values())) < oldest_kept:
            self._adapters_sent.popitem(last=False)

    def _lacks_adapter(self, replica: str, version: str | None) -> bool:
        if version is None or (replica, version) in self._adapters_sent:
            return False
        return version not in self.held_adapters.get(replica, ())

    def _cache_match(self, replica: str, prefixes: tuple[bytes, ...]) -> _CacheMatch:
        sent = self._sent[replica]
        reported = self._stats[replica].get("prefixes", ())
        for count in range(len(prefixes), 0, -1):
            prefix = prefixes[count - 1]
            if prefix in sent or prefix in reported:
                was_whole_prompt = sent.get(prefix, True)  # A replica reports only whole prompts.
                return _CacheMatch(count, was_whole_prompt and count < len(prefixes))
        return _CacheMatch(0, continues_conversation=False)
