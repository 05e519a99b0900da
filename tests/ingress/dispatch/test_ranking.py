"""The choice between replicas that hold an adapter or a prefix, and replicas that are less busy."""

import pytest

from deployments.ingress.dispatch import ranking
from deployments.ingress.dispatch.ranking import Affinity, Ranking


def router(**stats):
    """A function that chooses among replicas with these routing stats."""
    ranks = Ranking()
    ranks.slack = 4
    ranks.held_adapters = {name: each.get("adapters", ()) for name, each in stats.items()}
    ranks.adopt(stats)

    def route(adapter, loads, prefixes=()):
        return ranks.choose(dict(zip(stats, loads, strict=True)), Affinity(prefixes, adapter))

    return route


@pytest.mark.parametrize(
    ("adapter", "holders_load", "expected"),
    [("v1", 4, "holder"), ("v1", 5, "idle"), ("v2", 1, "idle"), (None, 1, "idle")],
)
def test_a_holder_is_preferred_until_it_is_too_busy(adapter, holders_load, expected):
    route = router(holder={"adapters": {"v1"}}, idle={})
    assert route(adapter, loads=[holders_load, 0]) == expected


def test_a_replica_that_could_not_load_the_adapter_comes_last_for_it():
    route = router(holder={"adapters": {"v1"}}, idle={"refused_adapters": {"v1"}})
    assert route("v1", loads=[50, 0]) == "holder"
    assert route("v2", loads=[50, 0]) == "idle"


def test_among_holders_the_cached_prefix_decides():
    route = router(cold={"adapters": {"v1"}}, warm={"adapters": {"v1"}, "prefixes": {b"start"}})
    assert route("v1", loads=[0, 2], prefixes=(b"start",)) == "warm"


def test_a_replica_that_was_just_sent_an_adapter_counts_as_a_holder_for_a_while(monkeypatch):
    route = router(first={}, second={})
    assert route("v1", loads=[0, 1]) == "first"
    assert route("v1", loads=[2, 1]) == "first"
    monkeypatch.setattr(ranking, "_ADAPTER_ASSUMED_HELD_S", -1)
    assert route("v1", loads=[2, 1]) == "second"


def test_a_conversation_puts_up_with_a_busier_replica_than_a_shared_prefix_does():
    route = router(first={}, second={})
    assert route(None, loads=[0, 1], prefixes=(b"system", b"turn 1")) == "first"
    assert route(None, loads=[8, 0], prefixes=(b"system", b"turn 1", b"turn 2")) == "first"
    assert route(None, loads=[8, 0], prefixes=(b"system", b"another chat")) == "second"
