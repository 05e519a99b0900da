"""Picks the replica for each call to a model: the one that holds its prefix, unless that one is much busier.

Serve pickles this module by value and runs it in each ingress. Every call has a `RoutingInfo` as its first argument.
"""

import asyncio
import random
import time
from collections import OrderedDict
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from deployments.contracts.routing import RoutingInfo

_REMEMBERED_PREFIXES = 50_000
_BUSIER_FACTOR = 1.5
# Serve first asks a replica for its queue's length, with little patience. A busy one may miss that once or twice.
_TRIES_FOR_FIRST_CHOICE = 3


class PrefixRouter(RequestRouter):
    def initialize_state(self, **settings: Any) -> None:
        self._slack: float = settings["slack"]
        self._sent: dict[ReplicaID, OrderedDict[bytes, bool]] = {}
        """The prefixes that each replica was sent, and whether each was a whole prompt."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        routing: RoutingInfo = pending_request.args[0]
        if (
            routing.replica is not None or routing.tries == 0
        ):  # a replica has turned it away, or it is new
            routing.replica = None
            pending_request.future.add_done_callback(
                lambda chosen: self._note_choice(routing, chosen)
            )
        routing.tries += 1
        suspects = [
            r
            for r in candidate_replicas
            if routing.suspects.get(r.replica_id.unique_id, 0) > time.monotonic()
        ]
        for replica in suspects:  # so that Serve sends it nothing before it has answered again
            self.replica_queue_len_cache.invalidate_key(replica.replica_id)
        ranked = (
            self._rank([r for r in candidate_replicas if r not in suspects], routing.prefixes)
            + suspects
        )
        return [
            [replica]
            for replica in (ranked[:1] if routing.tries <= _TRIES_FOR_FIRST_CHOICE else ranked)
        ]

    def _note_choice(self, routing: RoutingInfo, chosen: "asyncio.Future[RunningReplica]") -> None:
        if chosen.cancelled():
            return
        replica = chosen.result().replica_id
        routing.replica = replica.unique_id
        if replica not in self._sent:
            self._sent = {
                known: sent for known, sent in self._sent.items() if known in self.curr_replicas
            }
        sent = self._sent.setdefault(replica, OrderedDict())
        for prefix in routing.prefixes:
            sent[prefix] = prefix == routing.prefixes[-1]
            sent.move_to_end(prefix)
        while len(sent) > _REMEMBERED_PREFIXES:
            sent.popitem(last=False)

    def _rank(self, replicas: list[RunningReplica], prefixes: list[bytes]) -> list[RunningReplica]:
        if len(replicas) < 2:
            return replicas
        # Serve's count includes other ingresses' requests, and is asked for again when it has gone stale.
        loads = {r: self.replica_queue_len_cache.get(r.replica_id) or 0 for r in replicas}
        least = min(loads.values())

        def rank(replica: RunningReplica) -> tuple[bool, int, int, float]:
            held, is_next_turn = self._held(replica, prefixes)
            # A prefix that many share is worth a copy on a second replica. One conversation's is not.
            too_busy = loads[replica] > _BUSIER_FACTOR * least + self._slack * (
                2 if is_next_turn else 1
            )
            return too_busy, -held, loads[replica], random.random()

        return sorted(replicas, key=rank)

    def _held(self, replica: RunningReplica, prefixes: list[bytes]) -> tuple[int, bool]:
        """By what this ingress sent it, and by the whole prompts that it says any has."""
        sent, reported = (
            self._sent.get(replica.replica_id, OrderedDict()),
            replica.routing_stats.get("prefixes", ()),
        )
        for count in range(len(prefixes), 0, -1):
            if (prefix := prefixes[count - 1]) in sent or prefix in reported:
                return count, count < len(prefixes) and sent.get(prefix, True)
        return 0, False
