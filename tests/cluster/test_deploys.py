"""The changes of `scripts/drill deploy`, under lighter traffic.

Each change builds on the one before, so they are one test, whatever the order of the tests.
"""

import pytest

from tests.support.deploys import STEPS, operated_cluster
from tests.support.server import eventually


@pytest.mark.ray
def test_no_request_fails_through_an_operators_changes(tmp_path):
    with operated_cluster(tmp_path, streams=2, stream_tokens=300, pause_s=2) as operator:
        with operator.traffic:
            for step in STEPS:
                step(operator)
                assert operator.traffic.take_failures() == [], step.__name__

        # Serve knows nothing of the link between an application and those of its models.
        operator.cluster.deploy({"applications": []})
        eventually(lambda: operator.cluster.applications() == {})
