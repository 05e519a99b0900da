"""A tenant's share of a queue, as other tenants come and go."""

import contextlib

from deployments.contracts.requests import Tenant
from deployments.shares import Shares


def test_tenants_that_have_left_take_nothing_from_a_share():
    shares = Shares()
    light = Tenant("light", 0.1)
    with contextlib.ExitStack() as places:
        for _ in range(5):
            places.enter_context(shares.place(light))
        for weight in (0.2, 0.7, 1000.3):
            with shares.place(Tenant("passing", weight)), shares.place(Tenant("passing", weight)):
                assert not shares.is_under_share(light, capacity=12)
        with shares.place(Tenant("equal", 0.1)):
            assert not shares.is_under_share(light, capacity=10)
            assert shares.is_under_share(light, capacity=11)
        assert not shares.is_under_share(light, capacity=5)
        assert shares.is_under_share(light, capacity=6)
