"""Takes usage from the ingresses to the store, and knows today's totals for the daily limits."""

from collections import Counter, defaultdict

from deployments.contracts.reports import IngressReport
from deployments.contracts.usage import Usage, today
from deployments.control.store.access import AsyncStore
from deployments.control.store.queries import UsageRows


class UsageBook:
    def __init__(self, store: AsyncStore) -> None:
        self.day = today()
        self.stored_sequences: dict[str, int] = {}
        """For each ingress, the last report whose usage is safely in the database."""
        self._store = store
        self._reported_sequences: dict[str, int] = {}
        self._unwritten: UsageRows = {}
        self._today: UsageRows = {}
        self._tokens: dict[str, Counter[str]] = defaultdict(Counter)  # by key, then by ingress

    def record(self, report: IngressReport) -> None:
        rows = {(report.id, scope): used for scope, used in report.usage.items()}
        self._unwritten |= {
            row: max(used, self._unwritten.get(row, used)) for row, used in rows.items()
        }
        self._reported_sequences[report.id] = report.sequence
        self._count(rows)

    def tokens_beside(self, ingress: str) -> dict[str, int]:
        return {
            key_id: by_ingress.total() - by_ingress[ingress]
            for key_id, by_ingress in self._tokens.items()
        }

    async def flush(self) -> None:
        rows, sequences = dict(self._unwritten), dict(self._reported_sequences)
        if rows:
            await self._store.run(lambda store: store.write_usage(rows))
        self._unwritten = {
            row: used for row, used in self._unwritten.items() if rows.get(row) != used
        }
        self.stored_sequences = sequences

    async def reread(self) -> None:
        """Picks up what earlier processes, or another cluster on the same database, have counted."""
        self._count(await self._store.run(lambda store: store.read_day(today())))

    def _count(self, rows: UsageRows) -> None:
        if self.day != today():
            self.day, self._today, self._tokens = today(), {}, defaultdict(Counter)
        for (ingress, scope), used in rows.items():
            known = self._today.get((ingress, scope), Usage())
            if scope.day == self.day and used > known:
                self._today[ingress, scope] = used
                self._tokens[scope.key_id][ingress] += used.tokens - known.tokens
