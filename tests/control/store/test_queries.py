"""Stored keys and models, on SQLite and on a real PostgreSQL."""

from deployments.config import KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.control.store.rows import Override, StoredState
from tests.control.store import AWKWARD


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
