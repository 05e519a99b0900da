"""Picks the replica for a call: the one with its adapter and its prefix, unless that is too busy.

Serve pickles this module by value and runs it in each ingress. The first argument of every call to
a replica is a `RoutingInfo`, which this router reads and writes.
"""

import asyncio
import random
import time
from collections import OrderedDict
from typing import Any, NamedTuple

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from deployments.contracts.routing import RoutingInfo

_REMEMBERED_PREFIXES = 50_000
# A replica is too busy when its load exceeds the least load by this factor, plus the slack.
_BUSIER_FACTOR = 1.5
# Before it sends a call, Serve asks the replica for its queue length and waits only briefly. A busy
# replica may miss that once or twice, which should not cost the call its cached prefix.
_TRIES_FOR_FIRST_CHOICE = 3
# A replica that was sent a call is taken to hold the call's adapter until its own word can arrive.
_ADAPTER_ASSUMED_HELD_S = 10


class _CacheMatch(NamedTuple):
    """How much of a prompt a replica probably has in its prefix cache."""

    prefixes: int
    continues_conversation: bool
    """Whether the match is a whole earlier prompt, and not just a shared system message."""


class PrefixRouter(RequestRouter):
    """Serve asks `choose_replicas` again and again until a replica has taken the call."""

    def initialize_state(self, **settings: Any) -> None:
        self._slack: float = settings["slack"]
        self._sent: dict[ReplicaID, OrderedDict[bytes, bool]] = {}
        """The prefixes sent to each replica, oldest first, and whether each was a whole prompt."""
        self._adapters_sent: OrderedDict[tuple[ReplicaID, str], float] = OrderedDict()
        """When a replica was last sent a call for an adapter's version, oldest first."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Returns groups of replicas, the best first. Each group here holds a single replica."""
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        routing: RoutingInfo = pending_request.args[0]
        was_turned_away = routing.replica is not None
        if routing.tries == 0 or was_turned_away:
            routing.replica = None
            pending_request.future.add_done_callback(
                lambda chosen: self._note_choice(routing, chosen)
            )
        routing.tries += 1
        self._forget_old_adapter_calls()

        trusted = []
        suspects = []
        for replica in candidate_replicas:
            if routing.suspects.get(replica.replica_id.unique_id, 0) > time.monotonic():
                suspects.append(replica)
                # Without a cached queue length, Serve sends it nothing until it answers again.
                self.replica_queue_len_cache.invalidate_key(replica.replica_id)
            else:
                trusted.append(replica)
        ranked = self._rank(trusted, routing) + suspects
        if routing.tries <= _TRIES_FOR_FIRST_CHOICE:
            ranked = ranked[:1]
        return [[replica] for replica in ranked]

    def _note_choice(self, routing: RoutingInfo, chosen: "asyncio.Future[RunningReplica]") -> None:
        if chosen.cancelled():
            return
        replica_id = chosen.result().replica_id
        routing.replica = replica_id.unique_id
        if routing.adapter:
            self._adapters_sent[replica_id, routing.adapter] = time.monotonic()
            self._adapters_sent.move_to_end((replica_id, routing.adapter))
        if replica_id not in self._sent:  # A new replica often replaces one that is gone.
            for gone in self._sent.keys() - self.curr_replicas.keys():
                del self._sent[gone]
            self._sent[replica_id] = OrderedDict()
        sent = self._sent[replica_id]
        for prefix in routing.prefixes:
            sent[prefix] = prefix == routing.prefixes[-1]
            sent.move_to_end(prefix)
        while len(sent) > _REMEMBERED_PREFIXES:
            sent.popitem(last=False)

    def _forget_old_adapter_calls(self) -> None:
        oldest_kept = time.monotonic() - _ADAPTER_ASSUMED_HELD_S
        while self._adapters_sent and next(iter(self._adapters_sent.values())) < oldest_kept:
            self._adapters_sent.popitem(last=False)

    def _rank(self, replicas: list[RunningReplica], routing: RoutingInfo) -> list[RunningReplica]:
        if len(replicas) < 2:
            return replicas
        # Serve's queue lengths include the requests of other ingresses.
        queue_lengths = self.replica_queue_len_cache
        loads = {replica: queue_lengths.get(replica.replica_id) or 0 for replica in replicas}
        least_load = min(loads.values())

        def sort_key(replica: RunningReplica) -> tuple[bool, bool, bool, int, int, float]:
            match = self._cache_match(replica, routing.prefixes)
            # A prefix that many requests share is worth caching on a second replica. The history
            # of one conversation is not, so its next turn puts up with a busier replica.
            slack = 2 * self._slack if match.continues_conversation else self._slack
            too_busy = loads[replica] > _BUSIER_FACTOR * least_load + slack
            must_load = self._lacks_adapter(replica, routing.adapter)
            # A replica that cannot load the adapter looks idle, as it refuses each call at once.
            cannot_load = routing.adapter in replica.routing_stats.get("refused_adapters", ())
            return (
                cannot_load,
                too_busy,
                must_load,
                -match.prefixes,
                loads[replica],
                random.random(),
            )

        return sorted(replicas, key=sort_key)

    def _lacks_adapter(self, replica: RunningReplica, version: str | None) -> bool:
        if version is None or (replica.replica_id, version) in self._adapters_sent:
            return False
        return version not in replica.routing_stats.get("adapters", ())

    def _cache_match(self, replica: RunningReplica, prefixes: list[bytes]) -> _CacheMatch:
        """Goes by what this ingress sent the replica, and the prompts that the replica reports."""
        sent = self._sent.get(replica.replica_id, OrderedDict())
        reported = replica.routing_stats.get("prefixes", ())
        for count in range(len(prefixes), 0, -1):
            prefix = prefixes[count - 1]
            if prefix in sent or prefix in reported:
                was_whole_prompt = sent.get(prefix, True)  # A replica reports only whole prompts.
                return _CacheMatch(count, was_whole_prompt and count < len(prefixes))
        return _CacheMatch(0, continues_conversation=False)
