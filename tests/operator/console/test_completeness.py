"""That the console keeps up with the admin API."""

import pytest
from playwright.sync_api import expect

from tests.operator.console.steps import dialog, press, sign_in


def fields_of(server, path):
    """The fields of a POST's body, and those of the objects within it."""
    document = server.http.get("/openapi.json").json()
    body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]

    def within(schema):
        if "$ref" in schema:
            return within(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
        parts = schema.get("anyOf", []) + [schema[key] for key in ("items",) if key in schema]
        names = set().union(*map(within, parts))
        for name, inner in schema.get("properties", {}).items():
            names |= within(inner) or {name}
        return names

    return within(body)


@pytest.mark.parametrize(
    ("path", "name", "opener"),
    [
        ("/admin/models", "Models", "Add model"),
        ("/admin/models/{name}/load", "Models", "Load with settings smol"),
        ("/admin/adapters", "Models", "Add adapter"),
        ("/admin/aliases", "Models", "Add alias"),
        ("/admin/keys", "Keys", "Create key"),
        ("/admin/teams", "Keys", "Create team"),
    ],
)
def test_a_form_has_every_field_of_its_route(page, server, path, name, opener):
    sign_in(page, then=name)
    press(page, opener)
    expect(dialog(page)).to_be_visible()
    offered = dialog(page).locator("[name]").evaluate_all("all => all.map((each) => each.name)")
    assert set(offered) - {"no_models"} == fields_of(server, path)
