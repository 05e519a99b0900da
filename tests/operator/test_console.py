"""The console, in Chromium.

Every test also fails on a console error, a policy violation or a request to another site.
"""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.operator.conftest import ADMIN, FROM_ENV
from tests.support import agent, needs
from tests.support.pictures import drawing, file_of
from tests.support.server import bearer, eventually
from tests.support.wire import fold, frames

HTML = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
PLAIN = r"1~2 or 3~4 \(x\)"
REFERENCES = "&lt;i&gt; & &#60; &amp;lt; &constructor; `&lt;`"
MARKDOWN = f"**Bold** {PLAIN} {REFERENCES} "
MARKDOWN += (
    "[bad](javascript:alert(3)) ![far](https://example.org/a.png)\n\n| a |\n|--:|\n| b |\n\n"
)
SCRIPT = [
    "MARKUP",
    "<think>",
    "\n<b>Hm</b>\n",
    "</think>",
    f"\n\n{HTML} ",
    MARKDOWN,
    "```html\n<i>x",
    "</i>\n```",
]
expect.set_options(timeout=120_000)  # only guards against a hang


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.program("chromium"))


@pytest.fixture
def refusals():
    """The error statuses that Chromium may log. A test adds those that it provokes.

    401 is always allowed, because that is how the page learns that it needs a key.
    """
    return {401}


@pytest.fixture
def page(browser, server, refusals):
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url.startswith(server.url) or problems.append(request.url),
    )
    page.add_init_script(
        "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
    )
    page.goto(server.url)
    yield page
    page.close()
    expected = tuple(
        f"Failed to load resource: the server responded with a status of {code}"
        for code in refusals
    )
    assert [problem for problem in problems if not problem.startswith(expected)] == []


def sign_in(page, key=ADMIN):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def go_to(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def say(page, text, model="smol", **settings):
    page.get_by_role("combobox", name="Model").select_option(model)
    if settings:
        press(page, "Settings")
    for label, value in settings.items():
        page.get_by_label(label.replace("_", " ")).fill(str(value))
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")
    return page.get_by_role("article", name="Reply").last


def test_the_page_has_a_strict_policy_and_only_its_own_files_are_served(server):
    policy = server.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert "http" not in policy
    assert server.http.get("/ui/", follow_redirects=True).text == server.http.get("/").text
    assert {
        server.http.get(f"/ui/{path}").status_code
        for path in ("%2E%2E/routes.py", "pages", "/etc/passwd")
    } == {404}


def test_a_wrong_key_a_users_key_and_signing_out(page, refusals):
    refusals.add(403)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The API key is wrong or has been revoked.")
    sign_in(page, "“quoted”")
    expect(page.get_by_role("alert")).to_contain_text("Copy it again")
    sign_in(page, FROM_ENV)
    expect(page.get_by_text("Ask anything")).to_be_visible()
    go_to(page, "Keys")
    expect(page.get_by_role("alert")).to_contain_text("needs an admin key")
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_streamed_chat_equals_its_request_as_curl_and_as_python(page):
    sign_in(page)
    question = 'What\'s "2 + 2" in $HOME?\nJSON'
    reply = say(page, question, System_prompt="Be brief.", Temperature=0, Max_tokens=6)
    expect(reply).to_contain_text(re.compile(r"6 tokens · [\d.]+ tokens/s · first token in \d+ ms"))
    expect(page.get_by_role("article", name="Your message")).to_have_text(question)
    text = reply.locator(".markdown").inner_text()
    press(page, "Code")
    curl, python = page.get_by_role("dialog").locator("code").all_inner_texts()
    assert ADMIN not in curl + python
    env = {"RAYLOOM_KEY": ADMIN}
    printed = subprocess.check_output([sys.executable, "-c", python], env=env, text=True)
    assert printed.split() == text.split()
    needs.program("curl")
    streamed = subprocess.check_output(["bash", "-c", curl], env=env, text=True)
    assert fold(frames(streamed))[0]["message"]["content"] == printed


def test_an_adapter_is_offered_as_a_model_and_answers(page, server, scripted_folder, tmp_path):
    from tests.support.adapters import save_adapter

    with server.with_adapter("tuned", "scripted", save_adapter(scripted_folder, tmp_path, seed=1)):
        sign_in(page)
        expect(say(page, "Hi", model="tuned", Max_tokens=1)).to_contain_text("1 token")


def test_stop_keeps_the_text_and_frees_the_replica(page, server):
    sign_in(page)
    expect(page.get_by_text("Ask anything")).to_be_visible()
    # So that the reply cannot end before it is stopped.
    page.route(
        "**/completions",
        lambda route: route.continue_(
            post_data=route.request.post_data_json | {"ignore_eos": True}
        ),
    )
    reply = say(page, "Tell a long story.")
    expect(reply.locator(".markdown")).to_contain_text(re.compile(r"\w+ \w+ \w+"))
    eventually(lambda: server.load_of("smol")[0] == 1)
    go_to(page, "Cluster")
    expect(page.get_by_role("article", name="Throughput")).to_contain_text(
        re.compile(r"Output [1-9]")
    )
    expect(page.get_by_role("article", name="Queue")).to_contain_text("Running 1")
    expect(page.get_by_role("article", name="Replicas")).to_contain_text("Model 2Ingress 1")
    go_to(page, "Chat")
    press(page, "Stop")
    expect(reply).to_contain_text(re.compile(r"\w+ \w+ \w+[\s\S]*Stopped"))
    eventually(lambda: server.load_of("smol") == (0, 0), seconds=30)


def test_a_refused_message_goes_back_to_the_box_with_its_image(page, refusals):
    refusals.add(400)
    sign_in(page)
    too_large = file_of(drawing("red", size=(3000, 2000)), "BMP")  # unless the page shrinks it
    page.set_input_files(
        "#chat-file", {"name": "a.bmp", "mimeType": "image/bmp", "buffer": too_large}
    )
    expect(page.get_by_role("button", name="Remove image 1")).to_be_visible()
    say(page, "What is this?")
    expect(page.get_by_role("alert")).to_contain_text("only text")
    expect(page.get_by_role("textbox", name="Message")).to_have_value("What is this?")
    expect(page.get_by_role("button", name="Remove image 1")).to_be_visible()


def test_a_model_is_added_unloaded_loaded_and_removed_and_its_html_stays_text(
    page, server, tmp_path, refusals
):
    refusals.add(422)
    sign_in(page)
    go_to(page, "Models")
    press(page, "Add model")
    page.get_by_role("textbox", name="Name").fill(HTML)
    page.get_by_role("textbox", name="Source").fill(str(tmp_path / "model"))
    press(page, "Add")
    card = page.get_by_role("article", name=HTML)
    expect(card).to_contain_text("no such folder")
    agent.save(tmp_path / "model", [SCRIPT])
    for verb, state in (("Unload", "unloaded"), ("Load", "serving")):
        press(card, f"{verb} {HTML}")
        expect(card.locator(".badge")).to_have_text(state)
        assert server.models()[HTML]["state"] == state
    expect(card).to_contain_text(re.compile("Runner: fused.*cpu"))

    go_to(page, "Chat")
    reply = say(page, f"{HTML} MARKUP", HTML, Temperature=0)
    expect(reply.locator("pre")).to_have_text("<i>x</i>")
    expect(reply.locator("strong")).to_have_text("Bold")
    expect(reply.get_by_role("cell")).to_have_text("b")
    expect(reply).to_contain_text(f"{HTML} Bold {PLAIN} <i> & < &lt; &constructor; &lt;")
    assert [link.get_attribute("href") for link in reply.get_by_role("link").all()] == [
        "https://example.org/a.png"
    ]
    expect(reply.get_by_text("<b>Hm</b>")).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reply.get_by_text("<b>Hm</b>")).to_be_visible()
    assert page.locator("main :is(img, script, b, i)").count() == 0

    go_to(page, "Models")
    press(card, f"Unload {HTML}")
    expect(card.locator(".badge")).to_have_text("unloaded")
    press(card, f"Remove {HTML}")
    press(page.get_by_role("dialog"), "Remove")
    expect(card).to_have_count(0)


def test_a_key_is_created_used_limited_and_revoked_by_keyboard_on_a_phone(page, server):
    def activate(name):
        page.get_by_role("button", name=name, exact=True).press("Enter")

    def ask():
        return server.http.post(
            "/v1/completions", json={"model": "scripted", "prompt": "Now start"}, headers=headers
        )

    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page)
    page.get_by_role("link", name="Keys").press("Enter")
    expect(page.get_by_text("From the environment").first).to_be_visible()
    activate("Create key")
    page.keyboard.type(HTML)
    for key in ("Tab", "Tab", "7", "Enter"):
        page.keyboard.press(key)
    headers = bearer(page.locator("#secret code").inner_text())
    activate("Done")
    assert ask().headers["x-ratelimit-limit-requests"] == "7"
    activate(f"Edit {HTML}")
    page.get_by_label("Requests a minute").fill("")
    page.get_by_label("Tokens a day").fill("1234")
    page.keyboard.press("Enter")
    expect(page.locator("#keys-list tr", has_text=HTML)).to_contain_text(
        "User1,234 tokens a dayEdit"
    )
    # The row is found by key and model, as another test gives a model the same name as this key.
    used = page.locator("#usage-list tr", has_text=f"{HTML}scripted")
    expect(used.locator("td")).to_have_text([HTML, "scripted", "1", "2", "0", "4"])
    assert page.evaluate("document.querySelector('main').scrollWidth") <= 360
    activate(f"Revoke {HTML}")
    activate("Revoke")
    expect(page.locator("#keys-list tr", has_text=HTML)).to_have_count(0)
    assert ask().status_code == 401


def test_the_theme_follows_the_system_until_it_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 24)")
    press(page, "Light theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
