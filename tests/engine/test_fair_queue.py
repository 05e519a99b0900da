"""Whose turn it is in a FairQueue."""

from deployments.contracts.requests import Tenant
from deployments.engine.fair_queue import FairQueue


def fill(queue, name, count):
    for _ in range(count):
        queue.push(Tenant(name), name)


def serve(queue, count, cost=1):
    served = ""
    for _ in range(count):
        served += queue.pop()
        queue.charge(Tenant(served[-1]), cost)
    return served


def test_a_newcomer_goes_next_but_has_saved_no_credit():
    queue = FairQueue()
    fill(queue, "a", 100)
    serve(queue, 50)
    fill(queue, "b", 100)
    assert serve(queue, 6) == "bababa"


def test_a_tenant_that_leaves_and_returns_still_owes_for_its_last_item():
    queue = FairQueue()
    fill(queue, "a", 1)
    fill(queue, "b", 100)
    assert serve(queue, 1, cost=4.5) == "a"
    fill(queue, "a", 1)
    assert serve(queue, 6) == "bbbbba"
