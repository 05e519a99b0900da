"""What Control sends to an ingress that holds an earlier version of the keys."""

import random

import pytest

from deployments.config import KeyLimits
from deployments.contracts.actors import AdminCalls
from deployments.contracts.keys import Key, KeyTerms, hash_key
from deployments.contracts.reports import IngressReport
from deployments.control import key_versions
from deployments.control.key_versions import KeyVersions
from tests.control.cluster import code_of


def test_changes_bring_any_kept_version_up_to_date(monkeypatch):
    monkeypatch.setattr(key_versions, "_VERSIONS_KEPT", 20)
    chance = random.Random(0)
    versions = KeyVersions()
    held = []
    for number in range(21):
        held.append(versions.current)
        readable = dict(versions.current.by_hash)
        unreadable = dict(versions.current.unreadable)
        for digest in chance.sample("abcdef", 2):
            readable.pop(digest, None)
            unreadable.pop(digest, None)
            chance.choice([readable, unreadable, {}])[digest] = Key(digest, str(number), False)
        readable["z"] = Key("z", str(number), False)
        versions.advance(readable, unreadable, ever_had_key=True)
    too_old, *kept = held
    assert versions.update_for(too_old.version) is versions.current
    for keys in kept:
        assert versions.update_for(keys.version).apply_to(keys) == versions.current


@pytest.mark.anyio
async def test_a_sync_holds_only_the_keys_that_changed(cluster, database):
    async def update_for(version):
        report = IngressReport("ingress", 1, version, {}, {}, {}, None)
        return (await cluster.control.sync(report)).keys

    await cluster.start_control()
    expiring = KeyTerms(expires_at=2**32)
    refusal = await cluster.admin(AdminCalls.create_key, "first", True, KeyLimits(), 1, expiring)
    assert code_of(refusal) == (409, "last_admin_key")
    await cluster.admin(AdminCalls.create_key, "first", True, KeyLimits(), 1)
    held = await update_for(None)
    await cluster.reread()
    assert await update_for(held.version) is None
    key, secret = await cluster.admin(AdminCalls.create_key, "second", False, KeyLimits(), 1)
    assert (await update_for(held.version)).changed.by_hash == {hash_key(secret): key}
    await cluster.start_control()
    assert len((await update_for(held.version)).by_hash) == 2
