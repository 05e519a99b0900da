"""The Prometheus metrics of one replica, which pushes their totals to Control."""

from contextlib import AbstractContextManager, nullcontext

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from deployments.contracts.reports import SECONDS_BUCKETS
from deployments.contracts.requests import Tenant

_NAMESPACE = "rayloom"
_BATCH_SIZE_BUCKETS = tuple(2**power for power in range(10))


class ReplicaMetrics:
    """Every metric is labelled with the model's name, and is exported from the start, at zero."""

    def __init__(self, model: str) -> None:
        self.registry = CollectorRegistry()
        self._model = model
        self.tokenize = self._histogram(
            "tokenize_seconds", "Time to template and tokenize a request."
        )
        self.queue = self._histogram(
            "queue_seconds", "Time from reaching the engine to being scheduled."
        )
        self.prefill = self._histogram(
            "prefill_seconds", "Time from being scheduled to the first token."
        )
        self.batch_size = self._histogram("batch_size", "Sequences in a step.", _BATCH_SIZE_BUCKETS)
        self.running = self._gauge("running_sequences", "Sequences in the running batch.")
        self.waiting = self._gauge("waiting_sequences", "Live sequences queued in schedulers.")
        self.kv_blocks = self._gauge("kv_blocks", "Blocks in the KV caches.")
        self.kv_blocks_used = self._gauge(
            "kv_blocks_used", "KV blocks that running sequences hold."
        )
        self.preemptions = self._counter("preemptions", "Sequences set back for lack of KV blocks.")
        self.fairness_preemptions = self._counter(
            "fairness_preemptions", "Sequences that yielded their places in a full batch."
        )
        self.generated = self._counter(
            "generated_tokens", "Tokens as replicas generate them, before requests end."
        )
        self._drafted = self._counter("draft_tokens", "Tokens that speculation guessed.")
        self._accepted = self._counter("accepted_draft_tokens", "Guessed tokens that were right.")
        self._drafted_total = 0
        self._accepted_total = 0

    def note_drafts(self, drafted: int, accepted: int) -> None:
        """Brings the speculation counters up to the engine's totals since it started."""
        self._drafted.inc(drafted - self._drafted_total)
        self._accepted.inc(accepted - self._accepted_total)
        self._drafted_total = drafted
        self._accepted_total = accepted

    def step_ran(self, sequences: int, preemptions: int, fairness_preemptions: int) -> None:
        """Records one step of the engine."""
        self.batch_size.observe(sequences)
        if preemptions:
            self.preemptions.inc(preemptions)
        if fairness_preemptions:
            self.fairness_preemptions.inc(fairness_preemptions)

    def timing_tokenize(self, tenant: Tenant) -> AbstractContextManager[object]:
        """Leaves out a request of low priority, whose time is mostly spent giving way."""
        return nullcontext() if tenant.is_low_priority else self.tokenize.time()

    def first_output(self, queued_s: float, prefill_s: float) -> None:
        """Records the two parts of a sequence's time to first token."""
        self.queue.observe(queued_s)
        self.prefill.observe(prefill_s)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...] = SECONDS_BUCKETS
    ) -> Histogram:
        metric = Histogram(
            name, text, ["model"], _NAMESPACE, registry=self.registry, buckets=buckets
        )
        return metric.labels(self._model)

    def _gauge(self, name: str, text: str) -> Gauge:
        metric = Gauge(name, text, ["model"], _NAMESPACE, registry=self.registry)
        return metric.labels(self._model)

    def _counter(self, name: str, text: str) -> Counter:
        metric = Counter(name, text, ["model"], _NAMESPACE, registry=self.registry)
        return metric.labels(self._model)
