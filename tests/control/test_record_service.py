"""What the ingresses learn from Control of the jobs in the store."""

import pytest

from deployments.contracts.calls import Call
from deployments.contracts.records import JournalEntry, Lease, Record, RecordCalls
from deployments.contracts.usage import Spent, Usage

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("database", ["sqlite"], indirect=True)]


async def test_a_jobs_bill_counts_at_once_and_its_release_is_announced(database, cluster):
    await cluster.start_control()
    lease = Lease("r", "holder")
    record = Record("r", "response", "key", {}, state="running")
    first = JournalEntry(lease, 0, "{}", "key", "m", Usage(1, 7))
    await cluster.control.query_records(Call(RecordCalls.add, [record], None, first))
    view = await cluster.view()
    assert (view.spent.by_account, view.has_jobs_to_adopt) == ({"key": Spent(7)}, False)

    await cluster.control.query_records(Call(RecordCalls.release, lease))
    await cluster.control._state.records.sweep()
    assert (await cluster.view()).has_jobs_to_adopt
