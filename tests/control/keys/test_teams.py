"""Teams, from the route to the database and back to the caller's key."""

import pytest

from tests.support.databases import execute

pytestmark = pytest.mark.anyio


async def test_a_key_follows_its_team_whose_models_narrow_its_own(server):
    team_id = await server.new_team(budget={"amount": "0.1", "period": "day"}, weight=2)
    key_id, listing = await server.new_key(team=team_id, models=["a", "b"])
    _, open_ended = await server.new_key(team=team_id)
    team = (await server.caller(open_ended)).team
    assert (team.id, team.weight, str(team.limits.budget.amount)) == (team_id, 2, "0.1")
    assert team.limits.max_concurrent is None  # Defaults are for keys.

    async def models_of_both():
        return [(await server.caller(each)).limits.models for each in (listing, open_ended)]

    assert await models_of_both() == [["a", "b"], None]
    changed = await server.admin("POST", f"teams/{team_id}", models=["b", "c"])
    assert changed["budget"] == {"amount": 0.1, "period": "day"}
    assert await models_of_both() == [["b"], ["b", "c"]]
    (warning,) = (await server.admin("POST", f"keys/{key_id}", name="new"))["warnings"]
    assert "'a', because its team" in warning
    await server.admin("POST", f"teams/{team_id}", models=[])
    await server.admin("POST", f"keys/{key_id}", team=None)
    assert await models_of_both() == [["a", "b"], []]


async def test_a_team_is_deleted_only_without_keys_and_then_frees_its_name(server):
    team_id = await server.new_team("search")
    other_id = await server.new_team("ads")
    key_id, _ = await server.new_key(team=team_id, disabled=True)
    for path in ("teams", f"teams/{other_id}"):
        assert (await server.refused(409, "POST", path, name="search"))["code"] == "team_exists"
    assert (await server.refused(409, "DELETE", f"teams/{team_id}"))["code"] == "team_has_keys"
    await server.admin("DELETE", f"keys/{key_id}")
    await server.admin("DELETE", f"teams/{team_id}")
    await server.refused(404, "DELETE", f"teams/{team_id}")
    await server.refused(404, "POST", f"teams/{team_id}", weight=2)
    await server.refused(400, "POST", "keys", name="k", team=team_id)
    renamed = await server.admin("POST", f"teams/{other_id}", name="search")
    assert (await server.admin("GET", "teams"))["data"] == [renamed]
    revoked = (await server.admin("GET", "keys?include_revoked=true"))["data"][-1]
    assert (revoked["team"], revoked["error"]) == (team_id, None)


async def test_an_unreadable_or_missing_team_keeps_its_keys_out(server, cluster, database):
    team_id = await server.new_team()
    _, member = await server.new_key(team=team_id)
    outsider_id, outsider = await server.new_key()

    async def outcomes_after(statement):
        execute(database, statement)
        await cluster.reread()
        await server.admin("GET", "teams")  # This makes the ingress sync.
        return [await server.outcome(each) for each in (member, outsider)]

    kept_out = [(503, "key_unreadable"), "ok"]
    assert await outcomes_after("""UPDATE teams SET limits = '{"networks": []}'""") == kept_out
    assert "networks" in (await server.admin("GET", "teams"))["data"][0]["error"]
    await server.refused(409, "POST", f"teams/{team_id}", weight=2)
    await server.refused(409, "POST", f"keys/{outsider_id}", team=team_id)
    await server.refused(409, "DELETE", f"teams/{team_id}")
    assert await outcomes_after("UPDATE teams SET limits = '{}'") == ["ok", "ok"]
    assert await outcomes_after("DELETE FROM teams") == kept_out
