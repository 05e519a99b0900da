"""Every family on several ranks, against transformers."""

import pytest

from deployments.engine.runners.check import PlainForward
from tests.kernels.sharding.threads import Ranks, on_cpp, on_reference
from tests.support import described

EXACT = 1e-3


@pytest.mark.parametrize("name", described.FAMILIES)
def test_two_and_four_ranks_give_the_logits_of_transformers(name):
    model = described.oracle(name)
    expected = PlainForward(model)
    program = described.program_of(model)
    for size, backend in ((2, on_cpp), (4, on_cpp), (4, on_reference)):
        ranks = Ranks(program, size, backend)
        assert expected.error_of(ranks) < EXACT
        # This tiny LFM2 has too few channels to give each rank whole vectors.
        assert ranks.fallbacks == [] or name == "lfm2"
