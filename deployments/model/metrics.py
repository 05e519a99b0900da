"""What a replica measures. It pushes the totals to Control."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from deployments.contracts.reports import SECONDS_BUCKETS


class ReplicaMetrics:
    def __init__(self, model: str) -> None:
        registry = self.registry = CollectorRegistry()

        def histogram(
            name: str, text: str, buckets: tuple[float, ...] = SECONDS_BUCKETS
        ) -> Histogram:
            return Histogram(
                name, text, ["model"], "rayloom", registry=registry, buckets=buckets
            ).labels(model)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, ["model"], "rayloom", registry=registry).labels(model)

        def counter(name: str, text: str) -> Counter:
            return Counter(name, text, ["model"], "rayloom", registry=registry).labels(model)

        self.tokenize = histogram("tokenize_seconds", "Time to template and tokenize a request.")
        self.queue = histogram("queue_seconds", "Time from reaching the engine to being scheduled.")
        self.prefill = histogram("prefill_seconds", "Time from being scheduled to the first token.")
        self.batch_size = histogram(
            "batch_size", "Sequences in a step.", tuple(2**power for power in range(10))
        )
        self.running = gauge("running_sequences", "Sequences in the running batch.")
        self.waiting = gauge("waiting_sequences", "Sequences queued in schedulers.")
        self.kv_blocks = gauge("kv_blocks", "Blocks in the KV caches.")
        self.kv_blocks_used = gauge("kv_blocks_used", "KV blocks that running sequences hold.")
        self.preemptions = counter("preemptions", "Sequences set back for lack of KV blocks.")
        self.generated = counter(
            "generated_tokens", "Tokens as replicas generate them, before requests end."
        )
        self._drafted = counter("draft_tokens", "Tokens that speculation guessed.")
        self._accepted = counter("accepted_draft_tokens", "Guessed tokens that were right.")
        self._drafts_noted = 0, 0

    def note_drafts(self, drafted: int, accepted: int) -> None:
        """Takes totals."""
        self._drafted.inc(drafted - self._drafts_noted[0])
        self._accepted.inc(accepted - self._drafts_noted[1])
        self._drafts_noted = drafted, accepted

    def step_ran(self, sequences: int, preemptions: int) -> None:
        self.batch_size.observe(sequences)
        if preemptions:
            self.preemptions.inc(preemptions)

    def first_output(self, queued_s: float, prefill_s: float) -> None:
        self.queue.observe(queued_s)
        self.prefill.observe(prefill_s)
