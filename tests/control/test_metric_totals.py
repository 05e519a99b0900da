from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from deployments.control.metrics import MetricTotals


def test_counters_outlive_their_process_and_gauges_do_not():
    def reported(value):
        return [CounterMetricFamily("tokens", "", value), GaugeMetricFamily("active", "", value)]

    def values(now):
        return {
            sample.name: sample.value for family in totals.collect(now) for sample in family.samples
        }

    totals = MetricTotals()
    totals.record("gone", reported(5), now=0)
    totals.record("alive", reported(1), now=1)
    assert values(1) == {"tokens_total": 6, "active": 6}
    for now in (100, 100_000):
        totals.record("alive", reported(2), now)
        assert values(now) == {"tokens_total": 7, "active": 2}
