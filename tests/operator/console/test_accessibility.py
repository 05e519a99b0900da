"""Every page and dialog against axe-core, at two widths in two themes, and by keyboard alone."""

import pytest
from playwright.sync_api import expect

from tests.cluster.batches import PacedBatch
from tests.operator.conftest import ADMIN
from tests.operator.console.steps import (
    PHONE,
    button,
    choose_model,
    complete,
    dialog,
    fill,
    go_to,
    message_box,
    press,
    questions,
    row,
    sign_in,
    wait_for_reply,
)
from tests.support import needs
from tests.support.adapters import save_adapter

DESKTOP = {"width": 1280, "height": 800}
# For each page, a text that shows that it has its data, and the buttons that open its dialogs.
PAGES = {
    "Chat": ("first token in", ["Settings", "Code", "Edit"]),
    "Models": (
        "In memory on",
        [
            *("Add model", "Replicas smol", "Load with settings smol"),
            *("Edit split", "Add adapter", "Remove seen"),
        ],
    ),
    "Cluster": ("of 40 lines", []),
    "Keys": ("9 of 9 left", ["Create key", "Rotate member", "Edit Seen"]),
    "Usage": ("Highest", []),
    "Audit": ("Create a team", []),
}
CONTROLS = "a[href], button, input, select, textarea, summary, [tabindex='0']"


@pytest.fixture(scope="module")
def member(server, scripted_folder, tmp_path_factory):
    """Gives every page something to show. Returns the secret of a key that is no admin."""
    adapter = save_adapter(scripted_folder, tmp_path_factory.mktemp("seen"), seed=2)
    batch = PacedBatch(server, "scripted", lines=40)
    team = server.admin("POST", "teams", name="Seen", budget={"amount": 9, "period": "month"})
    key = server.admin("POST", "keys", name="member", team=team["id"], tokens_per_day=1000)
    targets = [{"model": "smol", "weight": 9}, {"model": "scripted"}]
    server.admin("POST", "aliases", name="split", targets=targets, fallbacks=["scripted"])
    with server.with_adapter("seen", "scripted", adapter):
        yield key["key"]
    server.admin("DELETE", "aliases/split")
    for path in (f"keys/{batch.key_id}", f"keys/{key['id']}", f"teams/{team['id']}"):
        server.admin("DELETE", path)


def visit(page, name):
    go_to(page, name)
    expect(page.get_by_text(PAGES[name][0]).locator("visible=true").first).to_be_visible()


def start_with_a_chat(page):
    sign_in(page)
    choose_model(page, "smol")
    complete(page, "Settings", {"Max tokens": 2})
    expect(message_box(page)).to_be_focused()
    page.keyboard.type("Hello\n")
    wait_for_reply(page)
    expect(questions(page)).to_have_text("Hello")


def flaws(page):
    """What axe-core finds, and anything that is wider than the screen."""
    found = page.evaluate("""async () => (await axe.run()).violations.map(
        ({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)""")
    too_wide = page.evaluate("""() => [...document.querySelectorAll("body, main, dialog")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.tagName)""")
    return found + too_wide


@pytest.mark.parametrize(
    ("theme", "size"), [("light", DESKTOP), ("dark", PHONE)], ids=["desktop", "phone"]
)
def test_axe_finds_nothing_and_nothing_is_too_wide(page, member, theme, size):
    other_theme = {"light": "dark", "dark": "light"}[theme]
    axe = needs.npm_file("axe-core/axe.min.js").read_text()
    found = {}

    def check(name, themes=(theme, other_theme)):
        for each in themes:
            page.emulate_media(color_scheme=each)
            expect(page.locator("html")).to_have_attribute("data-theme", each)
            found[f"{name}, {each}"] = flaws(page)

    page.set_viewport_size(size)
    page.evaluate(axe)
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_be_visible()
    check("Sign in")
    start_with_a_chat(page)
    for name, (_, openers) in PAGES.items():
        visit(page, name)
        check(name)
        for opener in openers:
            press(page, opener)
            fill(dialog(page), {})
            check(opener, [theme])
            page.keyboard.press("Escape")
    press(page, "Sign out")
    sign_in(page, member, then="Usage")
    page.evaluate(axe)
    expect(page.get_by_role("article", name="Your team")).to_be_visible()
    check("Own usage")
    assert {name: each for name, each in found.items() if each} == {}


def unreached_by_tab(page, scope):
    """The visible controls within `scope` that the Tab key does not come to."""
    page.evaluate("""() => {
        window.reached = new Set([document.activeElement]);
        onkeyup = () => reached.add(document.activeElement);
    }""")
    controls = scope.locator(CONTROLS).locator("visible=true")
    unreached = "all => all.filter((each) => !reached.has(each)).map((each) => each.outerHTML)"
    # A date takes several presses, and the way leads through the header too.
    for _ in range(4):
        for _ in range(controls.count() + 10):
            page.keyboard.press("Tab")
        if not (missed := controls.evaluate_all(unreached)):
            break
    return missed


def test_tab_reaches_every_control_and_a_dialog_gives_the_focus_back(page, member):
    start_with_a_chat(page)
    for name, (_, openers) in PAGES.items():
        visit(page, name)
        assert unreached_by_tab(page, page.locator("body")) == [], name
        for opener in openers:
            button(page, opener).press("Enter")
            assert unreached_by_tab(page, dialog(page)) == [], opener
            page.keyboard.press("Escape")
            expect(
                message_box(page) if opener == "Settings" else button(page, opener)
            ).to_be_focused()


def test_a_key_is_created_and_revoked_with_only_the_keyboard_on_a_phone(page):
    def activate(control):
        for _ in range(200):
            if control.evaluate("control => control === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never came to {control}")

    page.set_viewport_size(PHONE)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f"{ADMIN}\n")
    activate(page.get_by_role("link", name="Keys"))
    expect(page.get_by_text("From the environment").first).to_be_visible()
    activate(button(page, "Create key"))
    page.keyboard.type("typed\n")
    activate(button(page, "Done"))
    expect(button(page, "Create key")).to_be_focused()

    # The list is drawn again before the dialog closes, and the focus must not get lost by that.
    activate(button(page, "Edit typed"))
    activate(page.get_by_label("Disabled"))
    expect(button(page, "Edit typed")).to_be_focused()
    activate(button(page, "Revoke typed"))
    activate(button(page, "Revoke"))
    expect(row(page, "typed")).to_have_count(0)
    expect(page.locator("#keys-list")).to_be_focused()
