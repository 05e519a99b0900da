"""The Keys page, with its teams, and the Audit page."""

import re
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.operator.console.steps import (
    HTML,
    button,
    complete,
    confirm,
    dialog,
    fill,
    press,
    row,
    sign_in,
    submit,
)
from tests.support.money import ONE_A_REQUEST, SHORT, priced
from tests.support.server import bearer
from tests.support.wire import COMPLETIONS


def ask(server, secret):
    return server.http.post(COMPLETIONS, json=SHORT, headers=bearer(secret)).status_code


def listed(server, name):
    (key,) = [key for key in server.admin("GET", "keys")["data"] if key["name"] == name]
    return key


def take_secret(page):
    secret = dialog(page).locator("code").inner_text()
    press(dialog(page), "Done")
    expect(page.get_by_text(secret)).to_have_count(0)
    return secret


def test_a_key_is_created_with_every_field_disabled_and_revoked(page, server):
    sign_in(page, then="Keys")
    fields = {
        "Name": HTML,
        "Expires": "2099-03-04T05:06",
        "Budget": 2.5,
        "Budget period": "day",
        "Requests a minute": 7,
        "Requests at once": 3,
        "Tokens a minute": 9000,
        "Tokens a day": 1234,
        "Storage in MiB": 0.5,
        "Share of a busy model": 2,
        "Models one a line": "scripted\n scriptid ",
        "Metadata": "{owner}",
    }
    form = submit(page, "Create key", fields)
    expect(form.get_by_role("alert")).to_contain_text("“Metadata”: should be JSON")
    fill(form, {"Metadata": '{"owner": "billing"}'})
    press(form, "Save")
    secret = take_secret(page)
    expect(page.get_by_role("alert")).to_contain_text("the nearest is 'scripted'")
    press(page, "Dismiss")
    expected = {
        "admin": False,
        "expires_at": datetime(2099, 3, 4, 5, 6).timestamp(),
        "budget": {"amount": 2.5, "period": "day"},
        "requests_per_minute": 7,
        "max_concurrent": 3,
        "tokens_per_minute": 9000,
        "tokens_per_day": 1234,
        "storage_mb": 0.5,
        "weight": 2,
        "models": ["scripted", "scriptid"],
        "metadata": {"owner": "billing"},
    }
    assert {name: listed(server, HTML)[name] for name in expected} == expected
    expect(row(page, HTML)).to_contain_text("activeuntil 4 Mar 2099, 05:06:00")
    assert ask(server, secret) == 200

    for change, shown, status in (
        ({"Disabled": True}, "disabled", 401),
        ({"Disabled": False, "Expires": "2021-01-01T00:00"}, "expired", 401),
        ({"Expires": "", "Allow no model at all": True}, "Models: none", 403),
    ):
        complete(page, f"Edit {HTML}", change)
        expect(row(page, HTML)).to_contain_text(shown)
        assert ask(server, secret) == status

    confirm(page, f"Revoke {HTML}", "Revoke")
    expect(row(page, HTML)).to_have_count(0)
    page.get_by_label("Show revoked keys").check()
    page.get_by_label("Find a key").fill("ONERROR")
    expect(page.locator("#keys-list tbody tr")).to_have_text([re.compile("revoked")])
    assert page.locator("main :is(img, script)").count() == 0


@pytest.mark.parametrize("models", [None, [], ["smol"]])
def test_saving_an_edit_leaves_alone_what_was_not_touched(page, server, new_key, models):
    # The form can show neither this time's seconds nor this limit's last digits.
    untouched = {"expires_at": int(time.time()) // 60 * 60 + 9017, "tokens_per_day": 2**62 + 1}
    key = new_key(models=models, requests_per_minute=5, weight=3, max_concurrent=2, **untouched)
    sign_in(page, then="Keys")
    press(page, f"Edit {key['name']}")
    meanwhile = server.admin("POST", f"keys/{key['id']}", requests_per_minute=50)
    fill(dialog(page), {"Requests at once": "", "Share of a busy model": ""})
    press(dialog(page), "Save")
    expect(dialog(page)).to_have_count(0)
    assert listed(server, key["name"]) == meanwhile | {"max_concurrent": None, "weight": 1}


def test_a_secret_is_imported_and_rotated_with_a_grace_period(page, server):
    old = "a-secret-from-another-gateway-0123456789"
    sign_in(page, then="Keys")
    complete(page, "Create key", {"Name": "imported", "Secret to import": old})
    submit(page, "Rotate imported", {"Hours that the old secret": 0.5}, "Rotate")
    second = take_secret(page)
    assert (ask(server, old), ask(server, second)) == (200, 200)
    submit(page, "Rotate imported", {}, "Rotate")
    third = take_secret(page)
    assert (ask(server, second), ask(server, third)) == (401, 200)
    confirm(page, "Revoke imported", "Revoke")


def test_an_admin_who_rotates_their_own_key_stays_signed_in(page, new_key):
    key = new_key(admin=True)
    sign_in(page, key["key"], then="Keys")
    press(page, f"Edit {key['name']}")
    expect(dialog(page)).to_contain_text(f"{key['id']}. You are signed in with it")
    press(page, "Cancel")
    submit(page, f"Rotate {key['name']}", {}, "Rotate")
    take_secret(page)
    page.reload()
    expect(row(page, key["id"])).to_be_visible()


def test_the_second_click_on_revoke_does_not_confirm_it(page, server, new_key):
    key = new_key()
    sign_in(page, then="Keys")
    press(page, f"Revoke {key['name']}")
    # As if the dialog's button had come up under the pointer.
    button(dialog(page), "Revoke").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(button(dialog(page), "Cancel")).to_be_visible()
    assert ask(server, key["key"]) == 200
    press(dialog(page), "Revoke")
    expect(row(page, key["id"])).to_have_count(0)


def test_a_team_and_its_key_show_what_is_left_of_their_budgets(page, server, new_key, refusals):
    refusals.add(409)
    key = new_key(budget={"amount": 4, "period": "day"})
    sign_in(page, then="Keys")
    complete(page, "Create team", {"Name": "Support", "Budget": 10, "Requests at once": 2})
    complete(page, f"Edit {key['name']}", {"Team": "Support"})
    with priced(server, ONE_A_REQUEST):
        assert ask(server, key["key"]) == 200
    team = page.locator("#teams-list").get_by_role("row").filter(has_text="Support")
    expect(team).to_contain_text("12 at once9 of 10 left this month")
    expect(row(page, key["id"])).to_contain_text(re.compile("in Support.*3 of 4 left today"))
    complete(page, "Edit Support", {"Budget": 1.25})
    expect(team).to_contain_text("2 at once0.25 of 1.25 left")

    form = submit(page, "Delete Support", {}, "Delete")
    expect(form.get_by_role("alert")).to_contain_text("Edit a key to move it")
    press(form, "Cancel")
    complete(page, f"Edit {key['name']}", {"Team": "None"})
    confirm(page, "Delete Support", "Delete")
    expect(team).to_have_count(0)


def test_the_audit_log_shows_changes_and_refusals_and_is_filtered_and_paged(page, server, new_key):
    key = new_key(requests_per_minute=1)
    for limit in range(2, 52):
        server.admin("POST", f"keys/{key['id']}", requests_per_minute=limit)
    server.http.delete(f"/admin/keys/{key['id']}", headers=bearer(key["key"]))
    sign_in(page, then="Audit")
    filters = page.get_by_role("form", name="What to show")
    fill(filters, {"Target": key["name"]})
    page.keyboard.press("Enter")
    rows = page.locator("#audit-list tbody tr")
    expect(rows.first).to_contain_text(f"refused403 admin_key_requiredRevoke a key{key['name']}")
    rows.nth(1).get_by_text("Change a key").click()
    expect(rows.nth(1).get_by_text("requests_per_minute: 50 → 51")).to_be_visible()
    press(page, "Older")
    expect(rows).to_have_text([re.compile("1 → 2"), re.compile("Create a key")])
    press(page, "Newer")
    expect(rows).to_have_count(50)
    fill(filters, {"Who": key["id"]})
    expect(rows).to_have_count(1)
    fill(filters, {"Action": "Create a key"})
    expect(page.get_by_text("No entries")).to_be_visible()
