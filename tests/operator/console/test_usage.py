"""The Usage page, for an admin and for any other key."""

import contextlib
import csv
import re
import sqlite3

from playwright.sync_api import expect

from tests.operator.console.steps import fill, press, sign_in
from tests.support.money import ONE_A_REQUEST, SHORT, priced
from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS


def rows(page):
    return page.locator("#usage-list tbody tr")


def cells(page):
    return [each.get_by_role("cell").all_inner_texts() for each in rows(page).all()]


def store_past_usage(folder, *usage):
    """No request can be sent in the past. Each has a day, a key, its requests and their cost."""
    columns = "day, key_id, requests, cost_units, model, ingress"
    columns += ", prompt_tokens, cached_tokens, completion_tokens"
    insert = f"INSERT INTO usage ({columns}) VALUES (?, ?, ?, ?, 'old', 'gone', 1000, 10, 500)"
    with contextlib.closing(sqlite3.connect(folder / "db")) as database, database:
        database.executemany(insert, usage)


def test_a_report_has_days_groups_a_chart_cost_and_csv(page, folder, new_key):
    one, two = new_key(name="twin")["id"], new_key(name="twin")["id"]
    usage = [("2025-03-01", one, 1, 1), ("2025-03-03", one, 2, 20), ("2025-03-03", two, 4, 300)]
    store_past_usage(folder, *usage, ("2025-03-05", two, 8, 4000))
    sign_in(page, then="Usage")
    filters = page.get_by_role("form", name="What to show")
    fill(filters, {"From": "2025-03-01", "To UTC": "2025-03-04"})
    tokens = ["1,000", "10", "500"]
    expected = [
        ["2025-03-03", f"twin\n{two}", "old", "4", *tokens, "300"],
        ["2025-03-03", f"twin\n{one}", "old", "2", *tokens, "20"],
        ["2025-03-01", f"twin\n{one}", "old", "1", *tokens, "1"],
    ]
    eventually(lambda: cells(page) == expected)
    expect(page.locator("#usage-totals dd")).to_have_text(["7", "3,000", "30", "1,500", "321"])

    page.get_by_label("Chart of").select_option("Cost")
    bars = page.get_by_role("img", name="Cost over time. 2025-03-01: 1; 2025-03-03: 320")
    expect(bars).to_be_visible()
    heights = bars.locator("div > div").evaluate_all("b => b.map(e => e.offsetHeight)")
    assert [height > 0 for height in heights] == [True, False, True, False]
    assert heights[2] > 10 * heights[0]

    for group in ("Day", "Model"):
        page.get_by_role("checkbox", name=group).uncheck()
    expect(rows(page)).to_have_text(
        [re.compile(f"^twin{two}.*300$"), re.compile(f"^twin{one}.*21$")]
    )
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.suggested_filename == "usage_2025-03-01_2025-03-04.csv"
    exported = csv.DictReader(download.value.path().read_text().splitlines())
    assert {each["key_id"]: each["cost"] for each in exported} == {one: "21", two: "300"}

    page.get_by_role("combobox", name="Key").select_option(one)
    expect(rows(page)).to_have_count(1)
    fill(filters, {"From": "2025-03-09"})
    expect(page.get_by_role("alert")).to_have_text("Make “From” no later than “To”.")


def test_a_keys_link_leads_to_its_usage_by_user(page, server, new_key):
    key = new_key()
    body = SHORT | {"user": "=cmd()"}
    server.http.post(COMPLETIONS, json=body, headers=bearer(key["key"])).raise_for_status()
    sign_in(page, then="Keys")
    page.get_by_role("link", name=f"Usage of {key['name']}", exact=True).click()
    page.get_by_role("checkbox", name="User").check()
    expect(rows(page)).to_have_text([re.compile(rf"{key['id']}scripted=cmd\(\)12040")])


def test_a_key_that_is_no_admin_sees_its_own_usage_and_limits(page, server, new_key):
    team = server.admin("POST", "teams", name="Legal", budget={"amount": 50, "period": "month"})
    key = new_key(team=team["id"], tokens_per_day=1000, expires_at=4_000_000_000)
    colleague = new_key(team=team["id"])
    with priced(server, ONE_A_REQUEST):
        for each in (key, colleague):
            server.http.post(COMPLETIONS, json=SHORT, headers=bearer(each["key"]))
    sign_in(page, key["key"], then="Usage")
    own = page.get_by_role("article", name="Your key")
    expect(own).to_contain_text(re.compile(r"expires on . Oct 2096"))
    expect(own).to_contain_text("Tokens a day: 994 of 1,000 leftFull again in")
    expect(page.get_by_role("article", name="Your team")).to_contain_text("month: 48 of 50 left")
    assert [each[1:] for each in cells(page)] == [["scripted", "1", "2", "0", "4", "1"]]
    assert colleague["id"] not in page.content()
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert len(download.value.path().read_text().splitlines()) == 2
