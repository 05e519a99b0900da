"""The autoscaling policy, on a made-up clock."""

from deployments.control.policy import IntentPolicy


def test_the_policy_holds_without_bounds_and_then_follows_load_within_them():
    policy = IntentPolicy()
    assert policy.decide(2, 9, now=0) == 2
    policy.scaling = 1, 4, 2, 30
    assert policy.decide(2, 0, now=1) == 2
    assert policy.decide(2, 18, now=2) == 4
    assert policy.decide(4, 3, now=20) == 4
    assert policy.decide(4, 0, now=33) == 2
    assert policy.decide(2, 0, now=51) == 1
    policy.scaling = 0, 0, 2, 30
    assert policy.decide(1, 5, now=52) == 0
