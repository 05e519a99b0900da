"""Lets an ingress see a model's replicas, and send a call to the one that it has chosen.

Serve pickles this module by value and runs it in each ingress, as the model's request router. The
first argument of every call to a replica is a `Destination`, which this router reads.

A replica that Serve takes out of service stays within reach for as long as a channel to it is open,
so that its calls can still be cancelled.
"""

from collections.abc import Callable
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from deployments.contracts.channels import Destination, RoutingStats


class DestinationRouter(RequestRouter):
    """Serve asks `choose_replicas` again and again until a replica has taken the call."""

    def initialize_state(self, **settings: Any) -> None:
        self._watcher: Callable[[dict[str, RoutingStats]], None] | None = None
        self._channels: dict[str, ReplicaID] = {}
        """The replica of each open channel, by Serve's id for the call that opened it."""
        self._draining: set[ReplicaID] = set()

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Returns groups of replicas, the best first. Here that is at most one replica."""
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        destination: Destination = pending_request.args[0]
        if destination.watcher:
            self._watcher = destination.watcher
            self._tell_watcher()
        return [
            [replica]
            for replica in candidate_replicas
            if replica.replica_id.unique_id == destination.replica
        ]

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        gone = self.curr_replicas.keys() - {each.replica_id for each in replicas}
        self._draining = gone & set(self._channels.values())
        super().update_replicas(replicas + [self.curr_replicas[each] for each in self._draining])
        self._tell_watcher()

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any
    ) -> None:
        if pending_request.metadata.is_streaming:
            self._channels[pending_request.metadata.internal_request_id] = replica_id

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        if self._channels.pop(internal_request_id, None) in self._draining:
            self.update_replicas(self._in_service())

    def on_replica_actor_died(self, replica_id: ReplicaID) -> None:
        super().on_replica_actor_died(replica_id)
        self._tell_watcher()

    def _in_service(self) -> list[RunningReplica]:
        replicas = self.curr_replicas.values()
        return [each for each in replicas if each.replica_id not in self._draining]

    def _tell_watcher(self) -> None:
        if self._watcher:
            replicas = self._in_service()
            self._watcher({each.replica_id.unique_id: each.routing_stats for each in replicas})
