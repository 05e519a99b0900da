import re

import pytest

from tests.support import needs
from tests.support.architectures import ARCHITECTURES, serve_and_compare


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_four_requests_in_flight_equal_generate_on_the_runner_that_the_manual_names(name):
    needs.cpu_builds()
    manual = (needs.ROOT / "docs/reference/models.md").read_text()
    rows = re.findall(r"(?m)^\| `(fused|packed|plain)` \|([^|]*)\|$", manual)
    assert [serve_and_compare(name)] == [
        runner for runner, names in rows if name in names.replace(",", "").split()
    ]


@pytest.mark.parametrize("name", ["mamba", "lfm2", "bloom"])
@pytest.mark.parametrize("overlap", [False, True])
def test_the_plain_runner_under_preemption(name, overlap):
    assert serve_and_compare(name, cache_blocks=7, overlap=overlap) == "plain"
