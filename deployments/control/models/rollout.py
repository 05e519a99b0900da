"""Moves a model from one version to the next, by setting the replica counts of both.

An old replica leaves only after a new one serves, unless the cluster has no room for both. This
module calls neither Ray nor the clock.
"""

import math

from deployments.contracts.reports import Demand
from deployments.control.models.lifecycle import Lifecycle

# Once the new version has proved that it loads, this part of the replicas is replaced at a time.
_STEP_FRACTION = 0.25


class Rollout:
    """One change in progress. Both versions take requests, each by its number of replicas."""

    def __init__(self, old: Lifecycle, new: Lifecycle) -> None:
        self.old = old
        self.new = new
        self.lacks_room = False
        """Whether the cluster has been found too full for the next new replica."""
        self.is_making_room = False
        """Whether old replicas leave before their replacements start. One rollout may at a time."""
        self.has_files = False
        """Whether the new version's files are known to be on the old replicas' nodes."""
        # The new version has replicas already if an earlier Control began this rollout.
        self._replicas_before = old.serving_count + new.serving_count
        # An old version with no replica has nothing to serve with meanwhile, so it starts none.
        self._most_old: int | None = None if old.replicas() else 0
        """How many old replicas may stay. None while the old version still follows its load."""

    @property
    def wanted_count(self) -> int:
        """The new version ends with as many replicas as the model had, within its own bounds."""
        return max(1, self.new.min_replicas, min(self._replicas_before, self.new.max_replicas))

    @property
    def has_succeeded(self) -> bool:
        if self.new.serving_count >= self.wanted_count:
            return True
        # It works if it has its minimum, or all that the model had. The rest is ordinary scaling.
        is_no_worse = self.new.serving_count >= max(1, self._replicas_before)
        return self.new.error is not None and (self.new.has_minimum or is_no_worse)

    @property
    def has_failed(self) -> bool:
        return self.new.error is not None and not self.has_succeeded

    @property
    def old_share(self) -> int:
        """How many of the old version's replicas take new requests."""
        return min(self.old.serving_count, self._old_limit)

    def advance(self, demand: list[Demand], now: float) -> None:
        self.new.wants_replicas = True
        # Neither version counts as idle, or it could be sent to sleep for the other's GPU.
        self.new.last_used = now
        self.old.last_used = now
        if self.old.state in ("sleeping", "failed"):
            self._most_old = 0
        elif self.new.serving_count:
            self._most_old = min(
                self._old_limit, max(0, self.wanted_count - self.new.serving_count)
            )
        elif self._most_old is None:
            self._replicas_before = self.old.serving_count
        self.old.rollout_bounds = self._old_bounds(demand)
        self.new.rollout_bounds = self._new_bounds()
        self.new.advance(demand, now)

    @property
    def _old_limit(self) -> int:
        """How many old replicas are to stay for now."""
        return self.old.serving_count if self._most_old is None else self._most_old

    def make_room(self) -> None:
        """Gives up one more old replica, unless the last one that was given up is still there."""
        self.is_making_room = True
        self._most_old = self._old_limit
        if len(self.old.replicas()) <= self._most_old:
            self._most_old = max(0, self._most_old - 1)

    def _old_bounds(self, demand: list[Demand]) -> tuple[int, int]:
        if self._most_old is None:
            lowest = max(1, self.old.serving_count)
            return lowest, max(lowest, self.old.max_replicas)
        # A stream can move only between replicas of one version, so the last one waits for it.
        count = max(self._most_old, int(self.old.is_in_use(demand)))
        return count, count

    def _new_bounds(self) -> tuple[int, int]:
        if self.lacks_room and not self.new.may_grow:
            # A replica that was waiting in Ray would take the room that another rollout makes.
            count = len(self.new.replicas())
            return count, count
        if not self.new.serving_count:
            return 1, 1
        step = 1 if self.lacks_room else math.ceil(_STEP_FRACTION * self.wanted_count)
        lowest = min(self.new.serving_count + step, self.wanted_count)
        return lowest, self.new.max_replicas
