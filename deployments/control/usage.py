"""Takes usage from the ingresses to the database, and knows today's totals for the daily limits."""

from collections import Counter, defaultdict

from deployments.contracts.reports import IngressReport
from deployments.contracts.usage import Usage, today
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.rows import UsageRows


class UsageBook:
    """Tracks every key's usage.

    An ingress reports running totals, which only grow. So of two values for the same row, the
    greater is the newer.
    """

    def __init__(self, store: AsyncStore) -> None:
        self.day = today()
        self.stored_sequences: dict[str, int] = {}
        """For each ingress, the number of its last report whose usage is in the database."""
        self._store = store
        self._reported_sequences: dict[str, int] = {}
        self._unwritten: UsageRows = {}
        self._rows_today: UsageRows = {}
        # Today's tokens by key id, and within a key by ingress id.
        self._tokens_today: dict[str, Counter[str]] = defaultdict(Counter)

    def record(self, report: IngressReport) -> None:
        """Counts the report's usage, and holds it until the next `flush`."""
        rows = {(report.id, scope): used for scope, used in report.usage.items()}
        for row, used in rows.items():
            self._unwritten[row] = max(used, self._unwritten.get(row, used))
        self._reported_sequences[report.id] = report.sequence
        self.count_for_today(rows)

    def tokens_beside(self, ingress: str) -> dict[str, int]:
        """The tokens that each key has used today on all ingresses but the given one."""
        return {
            key_id: by_ingress.total() - by_ingress[ingress]
            for key_id, by_ingress in self._tokens_today.items()
        }

    async def flush(self) -> None:
        """Writes the reported usage to the database."""
        written = dict(self._unwritten)
        sequences = dict(self._reported_sequences)
        if written:
            await self._store.run(lambda store: store.write_usage(written))
        # A row that grew during the write stays for the next flush.
        self._unwritten = {
            row: used for row, used in self._unwritten.items() if written.get(row) != used
        }
        self.stored_sequences = sequences

    async def reread(self) -> None:
        """Picks up what an earlier Control, or another cluster on the database, counted today."""
        rows = await self._store.run(lambda store: store.read_day(today()))
        self.count_for_today(rows)

    def count_for_today(self, rows: UsageRows) -> None:
        """Counts running totals towards the daily limits."""
        if self.day != today():
            self.day = today()
            self._rows_today.clear()
            self._tokens_today.clear()
        for (ingress, scope), used in rows.items():
            known = self._rows_today.get((ingress, scope), Usage())
            if scope.day == self.day and used > known:
                self._rows_today[ingress, scope] = used
                self._tokens_today[scope.key_id][ingress] += used.tokens - known.tokens
