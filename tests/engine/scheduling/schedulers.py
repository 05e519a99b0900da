"""Schedulers with small blocks and no model."""

from deployments.contracts.requests import Tenant
from deployments.engine.cache.manager import CacheManager
from deployments.engine.scheduling.scheduler import Scheduler
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cache import CacheNeeds

BLOCK = 4
ANYONE = Tenant()
LIGHT = Tenant("light")
HEAVY = Tenant("heavy", 3)


def new_scheduler(sizes, sequences, budget, window=0):
    """The model has sliding layers if it has a `window`, and recurrent ones if there are slots."""
    needs = CacheNeeds(1, int(window > 0), window, int(sizes.state_slots > 0))
    return Scheduler(CacheManager(needs, sizes, budget, block_tokens=BLOCK), sequences, budget)


def sequence_of(tokens, max_tokens=4, scope="", request=None, tenant=ANYONE, **params):
    return Sequence(
        list(tokens),
        SamplingParams(max_tokens=max_tokens, **params),
        cache_scope=scope,
        request=request,
        tenant=tenant,
    )
