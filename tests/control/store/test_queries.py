"""Stored keys, models and usage, on SQLite and on a real PostgreSQL."""

from deployments.config import KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store.rows import Override, StoredState
from tests.control.store import AWKWARD
from tests.support.traffic import at_once


def test_keys_survive_and_revoking_the_last_is_remembered(open_store):
    key = Key(
        "key_1", AWKWARD, True, KeyLimits(models=[AWKWARD], tokens_per_day=2**62), 2.5, created=7
    )
    open_store().add_key("hash", key)
    assert open_store().read_state().keys == {"hash": key}
    open_store().revoke_key("key_1")
    assert open_store().read_state() == StoredState(had_key=True)


def test_models_and_overrides_survive(open_store):
    store = open_store()
    model = ModelConfig(name=AWKWARD, load="on_demand", num_gpus=0.5, chat_template="{{ 1 }}\n")
    assert [store.add_model(model), store.add_model(model)] == [True, False]
    store.set_override(AWKWARD, Override("a", False))
    store.set_override(AWKWARD, Override(model.digest, True, 0, 3))
    stored = open_store().read_state()
    assert (stored.added_models, stored.overrides) == (
        [model],
        {AWKWARD: Override(model.digest, True, 0, 3)},
    )
    assert stored.added_models[0].digest == model.digest
    store.remove_model(AWKWARD)
    assert store.read_state() == StoredState()


def test_usage_of_several_writers_adds_and_a_repeat_or_a_stale_write_does_not(open_store):
    store = open_store()
    scope = UsageScope("2027-01-02", "key_1", AWKWARD)
    store.add_key("hash", Key("key_1", "team", False, created=1))
    writers = iter(range(4))

    def write():
        ingress = str(next(writers))
        for used in (
            Usage(1, 10, 1, 0),
            Usage(3, 2**40, 4, 2),
            Usage(3, 2**40, 5, 2),
            Usage(3, 2**40, 5, 2),
            Usage(2, 20, 2, 1),
        ):
            store.write_usage({(ingress, scope): used})

    at_once(4, write)
    store.write_usage(
        {("0", scope._replace(day="2027-01-03", key_id="keyless")): Usage(1, 1, 1, 0)}
    )
    (row,) = open_store().report_usage(None, AWKWARD, "2027-01-01", "2027-01-02")
    totals = {"requests": 12, "prompt_tokens": 2**42, "completion_tokens": 20, "cached_tokens": 8}
    assert row == scope._asdict() | totals | {"key_name": "team", "total_tokens": 2**42 + 20}
    assert [
        row["day"] for row in store.report_usage("keyless", None, "0001-01-01", "9999-12-31")
    ] == ["2027-01-03"]
    assert store.read_day("2027-01-02") == {
        (str(i), scope): Usage(3, 2**40, 5, 2) for i in range(4)
    }
