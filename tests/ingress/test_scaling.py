"""The ingress's autoscaling policy."""

from types import SimpleNamespace

import pytest
from ray.serve.config import AutoscalingConfig

from deployments.ingress.scaling import scale_by_requests


@pytest.mark.parametrize(
    ("metrics", "queued", "replicas"),
    [
        ({"requests": {"a": 15, "b": 10}}, 0, 2.5),
        ({"requests": {"a": 0, "b": 0}}, 40, 4),
        ({"requests": {"a": 0, "b": 0}}, 0, 0),
        ({}, 0, 2),
        (None, 0, 2),
    ],
)
def test_it_counts_the_reported_and_the_queued_requests_but_no_tunnel(metrics, queued, replicas):
    context = SimpleNamespace(
        aggregated_metrics=metrics,
        total_queued_requests=queued,
        total_num_requests=queued + 7,
        target_num_replicas=2,
        config=AutoscalingConfig(target_ongoing_requests=10),
    )
    assert scale_by_requests(context) == (replicas, {})
