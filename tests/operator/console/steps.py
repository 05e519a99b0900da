"""What a person does on the page, by the names that they see."""

from playwright.sync_api import expect

from tests.operator.conftest import ADMIN

HTML = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
PHONE = {"width": 360, "height": 640}


def sign_in(page, key=ADMIN, then=None):
    """Enters a key that works, and goes on to the page named `then`."""
    enter_key(page, key)
    expect(page.get_by_role("navigation", name="Pages")).to_be_visible()
    if then:
        go_to(page, then)


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def go_to(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page).to_have_title(f"{name} · Rayloom")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    button(within, name).click()


def dialog(page):
    return page.get_by_role("dialog")


def fill(within, fields):
    """`fields` has a value for each label. The parts of a form that are folded away are opened."""
    for section in within.locator("details:not([open]) > summary").element_handles():
        section.click()
    for label, value in fields.items():
        control = within.get_by_label(label).first
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(str(value))


def submit(page, opener, fields, verb="Save"):
    """Opens a form, fills it in and sends it. Returns the dialog, which may still be open."""
    press(page, opener)
    form = dialog(page).filter(has=page.locator("form"))
    fill(form, fields)
    press(form, verb)
    return form


def complete(page, opener, fields, verb="Save"):
    expect(submit(page, opener, fields, verb)).to_have_count(0)


def confirm(page, opener, verb):
    complete(page, opener, {}, verb)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def message_box(page):
    return page.get_by_role("textbox", name="Message", exact=True)


def choose_model(page, name):
    page.get_by_role("combobox", name="Model").select_option(name)


def replies(page):
    return page.get_by_role("article", name="Reply")


def questions(page):
    return page.get_by_role("article", name="Your message")


def say(page, text, model=None, settings=None):
    """Sends a message, and returns the last reply."""
    if model:
        choose_model(page, model)
    if settings:
        complete(page, "Settings", settings)
    message_box(page).fill(text)
    message_box(page).press("Enter")
    return replies(page).last


def wait_for_reply(page, count=1):
    expect(replies(page)).to_have_count(count)
    expect(replies(page).last).to_contain_text("first token in")


def never_end_replies(page):
    """The server then writes until it is stopped."""

    def go_on(route):
        route.continue_(post_data=route.request.post_data_json | {"ignore_eos": True})

    page.route("**/completions", go_on)
