"""Picks the replica for each call to a model: the one that holds its prefix, unless that one is much busier.

Serve pickles this module by value and runs it in each ingress. Every call has a `Ticket` as its first argument.
"""

import asyncio
import random
import time
from collections import OrderedDict
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from deployments.messages import Ticket

_REMEMBERED_PREFIXES = 50_000
_BUSIER_FACTOR = 1.5
# Serve first asks a replica for its queue's length, with little patience. A busy one may miss that once or twice.
_TRIES_FOR_FIRST_CHOICE = 3


class PrefixRouter(RequestRouter):
    def initialize_state(self, **settings: Any) -> None:
        self._slack: float = settings["slack"]
        self._sent: dict[ReplicaID, OrderedDict[bytes, None]] = {}

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        ticket: Ticket = pending_request.args[0]
        if ticket.replica is not None or ticket.tries == 0:  # a replica has turned it away, or it is new
            ticket.replica = None
            pending_request.future.add_done_callback(lambda chosen: self._note_choice(ticket, chosen))
        ticket.tries += 1
        suspects = [r for r in candidate_replicas if ticket.suspects.get(r.replica_id.unique_id, 0) > time.monotonic()]
        for replica in suspects:  # so that Serve sends it nothing before it has answered again
            self.replica_queue_len_cache.invalidate_key(replica.replica_id)
        ranked = self._rank([r for r in candidate_replicas if r not in suspects], ticket.prefixes) + suspects
        return [[replica] for replica in (ranked[:1] if ticket.tries <= _TRIES_FOR_FIRST_CHOICE else ranked)]

    def _note_choice(self, ticket: Ticket, chosen: "asyncio.Future[RunningReplica]") -> None:
        if chosen.cancelled():
            return
        replica = chosen.result().replica_id
        ticket.replica = replica.unique_id
        if replica not in self._sent:
            self._sent = {known: sent for known, sent in self._sent.items() if known in self.curr_replicas}
        sent = self._sent.setdefault(replica, OrderedDict())
        for prefix in ticket.prefixes:
            sent[prefix] = None
            sent.move_to_end(prefix)
        while len(sent) > _REMEMBERED_PREFIXES:
            sent.popitem(last=False)

    def _rank(self, replicas: list[RunningReplica], prefixes: list[bytes]) -> list[RunningReplica]:
        if len(replicas) < 2:
            return replicas
        # Serve's count includes other ingresses' requests, and is asked for again when it has gone stale.
        loads = {r: self.replica_queue_len_cache.get(r.replica_id) or 0 for r in replicas}
        too_busy = _BUSIER_FACTOR * min(loads.values()) + self._slack
        return sorted(
            replicas, key=lambda r: (loads[r] > too_busy, -self._held(r, prefixes), loads[r], random.random())
        )

    def _held(self, replica: RunningReplica, prefixes: list[bytes]) -> int:
        """By what this ingress sent it, and by what it says that any has."""
        sent, reported = self._sent.get(replica.replica_id, ()), replica.routing_stats.get("prefixes", ())
        places = range(len(prefixes), 0, -1)
        return next((place for place in places if prefixes[place - 1] in sent or prefixes[place - 1] in reported), 0)
