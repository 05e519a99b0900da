"""What a restore keeps of the database that it replaces.

Servers need no notice of a restore. Control reads keys and models again every second, and usage
rows are running totals, which an ingress may write again without counting anything twice.
"""

from collections.abc import Collection

from sqlalchemy import Connection, select, update

from deployments.control.store.backups.withdrawn_secrets import WithdrawnSecrets
from deployments.control.store.queries import upsert
from deployments.control.store.record_rows import columns_for_state
from deployments.control.store.tables import facts, keys, records, retired_secrets


class CarriedOver:
    """Reads from the old rows when it is made. `apply` writes to the restored ones."""

    def __init__(self, connection: Connection, table_names: Collection[str]) -> None:
        self._connection = connection
        self._facts = connection.scalars(select(facts.c.name)).all()
        revoked = select(keys.c.id, keys.c.revoked).where(keys.c.revoked.is_not(None))
        self._revocations = connection.execute(revoked).all()
        self._withdrawn_secrets = None
        if retired_secrets.name in table_names:
            self._withdrawn_secrets = WithdrawnSecrets(connection)
        self._running_jobs = []
        # The first schema has no records.
        if records.name in table_names:
            running = select(records.c.id, records.c.event_count).filter_by(state="running")
            self._running_jobs = list(connection.execute(running))

    def apply(self) -> int:
        """Returns how many keys stay revoked although the backup has them in force."""
        self._keep_facts()
        self._end_rewound_jobs()
        if self._withdrawn_secrets:
            self._withdrawn_secrets.apply()
        return self._keep_revocations()

    def _keep_facts(self) -> None:
        """Without `had_key`, a server would let anyone in after its next start."""
        insert = upsert(self._connection.engine, facts).on_conflict_do_nothing()
        for name in self._facts:
            self._connection.execute(insert, {"name": name})

    def _keep_revocations(self) -> int:
        """A key may have been revoked because it leaked."""
        count = 0
        for key_id, revoked in self._revocations:
            revoke = update(keys).where(keys.c.id == key_id, keys.c.revoked.is_(None))
            count += self._connection.execute(revoke.values(revoked=revoked)).rowcount
        return count

    def _end_rewound_jobs(self) -> None:
        """A job that is ahead of its restored record would go on, and leave a gap in its events.

        Its next write finds the record lost, which stops it.
        """
        for record_id, event_count in self._running_jobs:
            rewound = update(records).where(
                records.c.id == record_id,
                records.c.state == "running",
                records.c.event_count != event_count,
            )
            self._connection.execute(rewound.values(columns_for_state("lost")))
