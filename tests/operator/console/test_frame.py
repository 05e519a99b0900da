"""The console's files, signing in, who sees which page, and the theme."""

import pytest
from playwright.sync_api import expect

from tests.operator.conftest import FROM_ENV
from tests.operator.console.steps import button, enter_key, message_box, press, sign_in
from tests.support.visibility import SCRAPE_KEY


def test_the_page_has_a_strict_policy_and_only_its_own_files_are_served(server):
    policy = server.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert "http" not in policy
    assert server.http.get("/ui/", follow_redirects=True).text == server.http.get("/").text
    paths = ("%2E%2E/routes.py", "chat", "/etc/passwd")
    assert {server.http.get(f"/ui/{path}").status_code for path in paths} == {404}


def test_a_refused_key_is_explained_and_the_error_goes_with_a_good_one(
    page, server, new_key, refusals
):
    refusals.add(403)
    attempts = {
        "wrong": "The API key is wrong or has been revoked. Enter another key, or ask an admin",
        "“quoted”": "Copy it again",
        new_key(expires_at=1)["key"]: "The API key has expired. Enter another key",
        SCRAPE_KEY: "That key is only for reading metrics. Enter another key",
    }
    for secret, expected in attempts.items():
        enter_key(page, secret)
        expect(page.get_by_role("alert")).to_contain_text(expected)
    key = new_key()
    sign_in(page, key["key"])
    expect(page.get_by_text("Ask anything")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)

    message_box(page).fill("Hello")
    server.admin("POST", f"keys/{key['id']}", disabled=True)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The API key is disabled.")
    server.admin("POST", f"keys/{key['id']}", disabled=False)
    sign_in(page, key["key"])
    expect(message_box(page)).to_have_value("Hello")
    expect(page.get_by_role("alert")).to_have_count(0)

    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_have_value("")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_key_that_is_no_admin_has_only_chat_and_its_usage(page, server):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page, FROM_ENV)
    links = page.get_by_role("navigation", name="Pages").get_by_role("link")
    expect(links).to_have_text(["Chat", "Usage"])
    for name in ("models", "cluster", "keys", "audit"):
        page.goto(f"{server.url}/#chat")
        expect(page).to_have_title("Chat · Rayloom")
        page.goto(f"{server.url}/#{name}")
        expect(page.get_by_role("article", name="Your key")).to_be_visible()
    assert [url for url in asked if "/admin/" in url or "/metrics" in url] == []


@pytest.mark.parametrize(
    ("title", "path", "openers"),
    [
        ("Keys", "keys", ["Create key"]),
        ("Models", "aliases", ["Add model", "Add alias", "Add adapter"]),
    ],
)
def test_a_form_that_needs_the_pages_lists_cannot_open_before_they_are_read(
    page, title, path, openers
):
    """With no keys known, a new key would be an admin's. A new alias could replace an old one."""
    held = []
    page.route(f"**/admin/{path}*", lambda route: held.append(route), times=1)
    with page.expect_request(f"**/admin/{path}*"):
        sign_in(page, then=title)
    assert not any(button(page, name).is_enabled() for name in openers)
    held.pop().continue_()
    for name in openers:
        expect(button(page, name)).to_be_enabled()


def test_the_theme_follows_the_system_until_it_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 24)")
    press(page, "Light theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
