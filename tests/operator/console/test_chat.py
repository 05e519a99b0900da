"""Writing messages, and reading replies."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.operator.conftest import ADMIN
from tests.operator.console.steps import (
    HTML,
    button,
    choose_model,
    complete,
    dialog,
    go_to,
    message_box,
    never_end_replies,
    press,
    questions,
    replies,
    say,
    sign_in,
    wait_for_reply,
)
from tests.support import agent, needs, vision_checkpoints
from tests.support.money import ONE_A_REQUEST, SHORT, priced
from tests.support.pictures import drawing, file_of
from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS, fold, frames

PLAIN = r"1~2 or 3~4 \(x\)"
REFERENCES = "&lt;i&gt; & &#60; &amp;lt; &constructor; `&lt;`"
MARKDOWN = f"**Bold** {PLAIN} {REFERENCES} "
MARKDOWN += (
    "[bad](javascript:alert(3)) ![far](https://example.org/a.png)\n\n| a |\n|--:|\n| b |\n\n"
)
ARITHMETIC = "2*3*4, 2**3**2, a*(b)*c, π*r*r, 10%*2*3, f'*g*h and __init__.py"
SUMS = f"{ARITHMETIC} are *not* **bold**"
HEBREW = "שלום עולם!"
SCRIPTS = [
    [
        *("MARKUP", "<think>", "\n<b>Hm</b>\n", "</think>", f"\n\n{HTML} ", MARKDOWN),
        *("```html\n<i>x", "</i>\n```"),
    ],
    ["SUMS", SUMS],
    ["BOTHWAYS", f"{HEBREW}\n\nHello world!\n\n- {HEBREW}"],
]
ONE_TOKEN = {"Max tokens": 1}


@pytest.fixture(scope="module")
def writer(server, tmp_path_factory):
    """A model that answers the last word of a message with the script that starts with it."""
    folder = agent.save(tmp_path_factory.mktemp("writer"), SCRIPTS)
    with server.added("writer", source=str(folder), sampling={"temperature": 0}):
        yield "writer"


def test_a_streamed_chat_equals_its_request_as_curl_and_as_python(page):
    sign_in(page)
    question = 'What\'s "2 + 2" in $HOME?\nJSON'
    settings = {"System prompt": "Be brief.", "Temperature": 0, "Max tokens": 6}
    reply = say(page, question, "smol", settings)
    expect(reply).to_contain_text(re.compile(r"6 tokens · [\d.]+ tokens/s · first token in \d+ ms"))
    expect(reply).to_contain_text("Cut off at Max tokens")
    expect(questions(page)).to_have_text(question)
    text = reply.locator(".raw").text_content()
    press(page, "Code")
    curl, python = dialog(page).locator("code").all_inner_texts()
    assert ADMIN not in curl + python
    env = {"RAYLOOM_KEY": ADMIN}
    assert subprocess.check_output([sys.executable, "-c", python], env=env, text=True) == text
    needs.program("curl")
    streamed = subprocess.check_output(["bash", "-c", curl], env=env, text=True)
    assert fold(frames(streamed))[0]["message"]["content"] == text


def test_markdown_is_shown_and_html_stays_text(page, writer):
    sign_in(page)
    reply = say(page, f"{HTML} MARKUP", writer)
    rendered = reply.locator(".markdown")
    expect(rendered.locator("pre")).to_have_text("<i>x</i>")
    expect(rendered.locator("strong")).to_have_text("Bold")
    expect(rendered.get_by_role("cell")).to_have_text("b")
    expect(rendered).to_contain_text(f"{HTML} Bold {PLAIN} <i> & < &lt; &constructor; &lt;")
    links = [link.get_attribute("href") for link in reply.get_by_role("link").all()]
    assert links == ["https://example.org/a.png"]
    expect(reply.get_by_text("<b>Hm</b>")).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reply.get_by_text("<b>Hm</b>")).to_be_visible()
    assert page.locator("main :is(img, script, b, i)").count() == 0


def test_arithmetic_keeps_its_stars_and_a_reply_is_copied_and_seen_raw(page, writer):
    sign_in(page)
    reply = say(page, "SUMS", writer)
    wait_for_reply(page)
    expect(reply.locator(".markdown")).to_have_text(f"{ARITHMETIC} are not bold")
    expect(reply.locator(":is(em, strong)")).to_have_text(["not", "bold"])
    press(reply, "Copy")
    expect(button(reply, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == SUMS
    expect(reply.get_by_text(SUMS)).to_be_hidden()
    press(reply, "Raw")
    expect(reply.get_by_text(SUMS)).to_be_visible()
    expect(reply.locator(".markdown")).to_be_hidden()


def test_quotes_that_are_nested_too_deep_to_draw_are_shown_raw(page):
    text = "> " * 20_000 + "deep"
    frame = json.dumps({"choices": [{"delta": {"content": text}}]})
    body = f"data: {frame}\n\ndata: [DONE]\n\n"
    page.route("**/completions", lambda route: route.fulfill(body=body))
    sign_in(page)
    reply = say(page, "Hi", "smol")
    wait_for_reply(page)
    expect(button(reply, "Raw")).to_have_attribute("aria-pressed", "true")
    assert reply.locator(".raw").inner_text() == text


def starts_at_the_right(locator):
    """Whether the text's first letter is drawn to the right of its last character."""
    return locator.evaluate("""element => {
        const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
        const leftOf = (at) => {
            const range = new Range();
            range.setStart(text, at);
            range.setEnd(text, at + 1);
            return range.getBoundingClientRect().left;
        };
        return leftOf(0) > leftOf(text.length - 1);
    }""")


def test_each_paragraph_has_the_direction_of_its_own_text(page, writer):
    sign_in(page)
    message_box(page).fill(HEBREW)
    expect(message_box(page)).to_have_css("direction", "rtl")
    reply = say(page, f"{HEBREW} BOTHWAYS", writer)
    wait_for_reply(page)
    assert starts_at_the_right(questions(page))
    blocks = reply.locator(".markdown > div").all()
    assert [starts_at_the_right(block) for block in blocks] == [True, False, True]
    expect(reply.get_by_role("list")).to_have_css("direction", "rtl")


def test_retry_and_edit_replace_the_last_turn_and_branch_from_an_earlier_one(page, writer):
    def edit(position, text):
        button(page, "Edit").nth(position).click()
        page.get_by_label("New text").fill(text)
        press(dialog(page), "Send")

    sign_in(page)
    say(page, "First SUMS", writer)
    wait_for_reply(page)
    say(page, "Second SUMS")
    wait_for_reply(page, 2)
    with page.expect_request("**/completions") as retried:
        press(replies(page).last, "Retry")
    sent = [message["content"] for message in retried.value.post_data_json["messages"]]
    assert sent == ["First SUMS", SUMS, "Second SUMS"]
    wait_for_reply(page, 2)
    expect(message_box(page)).to_be_focused()

    edit(1, "Second BOTHWAYS")
    expect(replies(page).last).to_contain_text("Hello world!")
    wait_for_reply(page, 2)
    expect(message_box(page)).to_be_focused()
    edit(0, "Another BOTHWAYS")
    expect(questions(page)).to_have_text(["Another BOTHWAYS"])
    press(page, "First SUMS")
    expect(questions(page)).to_have_text(["First SUMS", "Second BOTHWAYS"])


def test_a_double_click_sends_once_and_stops_once(page, server):
    never_end_replies(page)
    sign_in(page)
    choose_model(page, "smol")
    message_box(page).fill("Tell a long story.")
    button(page, "Send").dblclick(delay=80)
    expect(replies(page).locator(".markdown")).to_contain_text(re.compile(r"\w+ \w+ \w+"))
    expect(replies(page)).to_contain_text("Writing…")
    expect(message_box(page)).to_be_focused()

    message_box(page).fill("A draft")
    button(page, "Stop").dblclick(delay=80)
    expect(replies(page)).to_contain_text(re.compile(r"\w+ \w+ \w+[\s\S]*Stopped"))
    eventually(lambda: server.load_of("smol") == (0, 0), seconds=30)
    expect(questions(page)).to_have_count(1)
    expect(message_box(page)).to_have_value("A draft")
    expect(message_box(page)).to_be_focused()


def test_the_stream_is_followed_after_a_visit_to_another_page_until_the_reader_scrolls(page):
    log = page.get_by_role("log")

    def wait_until_taller(by):
        height = log.evaluate("log => log.scrollHeight")
        eventually(lambda: log.evaluate("log => log.scrollHeight") > height + by)

    def distance_from_the_end():
        return log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight")

    page.set_viewport_size({"width": 360, "height": 420})
    never_end_replies(page)
    sign_in(page)
    say(page, "Tell a long story.", "smol")
    wait_until_taller(by=60)
    go_to(page, "Cluster")
    expect(page.get_by_role("article", name="Throughput")).to_contain_text(
        re.compile("Output [1-9]")
    )
    expect(page.get_by_role("article", name="Queue")).to_contain_text("Running 1")
    go_to(page, "Chat")
    expect(message_box(page)).to_be_focused()
    wait_until_taller(by=60)
    assert distance_from_the_end() < 2

    log.evaluate("log => log.scrollTop = 10")
    wait_until_taller(by=20)
    go_to(page, "Keys")
    go_to(page, "Chat")
    wait_until_taller(by=20)
    assert log.evaluate("log => log.scrollTop") == 10
    button(page, "New chat").press("Escape")
    expect(replies(page)).to_contain_text("Stopped")


def test_only_a_vision_model_offers_images_and_a_refused_one_goes_back(
    page, server, tmp_path, refusals
):
    refusals.add(400)
    vision_checkpoints.save_checkpoint("gemma3", tmp_path)
    too_large = file_of(drawing("red", size=(3000, 2000)), "BMP")  # unless the page shrinks it
    with server.added("sees", source=str(tmp_path)):
        sign_in(page)
        choose_model(page, "sees")
        with page.expect_file_chooser() as chooser:
            press(page, "Add image")
        chooser.value.set_files({"name": "a.bmp", "mimeType": "image/bmp", "buffer": too_large})
        expect(button(page, "Remove image 1")).to_be_visible()

        choose_model(page, "smol")
        expect(button(page, "Add image")).to_be_hidden()
        say(page, "What is this?")
        expect(page.get_by_role("alert")).to_contain_text(re.compile("only text.*Remove the image"))
        page.reload()
        expect(message_box(page)).to_have_value("What is this?")
        expect(button(page, "Remove image 1")).to_be_visible()

        say(page, "What is this?", "sees", ONE_TOKEN)
        expect(replies(page)).to_contain_text("1 token")
        expect(questions(page).get_by_role("img")).to_be_visible()


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (
            {"requests_per_minute": 1},
            r"Your key has sent as many requests as it may in a minute\. Try again in \d+ seconds",
        ),
        ({"tokens_per_day": 1}, r"Your key has used all of today's tokens\. Try again in \d+ \w+"),
    ],
)
def test_a_limit_is_explained_with_the_time_to_wait(
    page, server, new_key, refusals, limits, expected
):
    refusals.add(429)
    key = new_key(**limits)
    sign_in(page, key["key"])
    say(page, "Hi", "smol", ONE_TOKEN)
    wait_for_reply(page)
    say(page, "Again")
    expect(page.get_by_role("alert")).to_have_text(re.compile(f"^{expected}.* an admin can raise"))
    expect(message_box(page)).to_have_value("Again")
    press(page, "Retry")
    wait_for_reply(page)  # A refused retry gives the earlier reply back.


def test_a_teams_spent_budget_is_explained(page, server, new_key, refusals):
    refusals.add(429)
    team = server.admin("POST", "teams", name="spent", budget={"amount": 1, "period": "day"})
    key = new_key(team=team["id"])
    with priced(server, ONE_A_REQUEST):
        server.http.post(COMPLETIONS, json=SHORT, headers=bearer(key["key"])).raise_for_status()
    sign_in(page, key["key"])
    say(page, "Hi", "smol")
    expected = re.compile(r"^Your team has spent its budget\. Try again in \d+ \w+\.")
    expect(page.get_by_role("alert")).to_have_text(expected)


def test_a_full_context_is_explained(page, refusals):
    refusals.add(400)
    sign_in(page)
    too_long = "word " * 200
    say(page, too_long, "scripted")
    expected = re.compile("^This chat is longer than the model can read. Shorten .* new chat")
    expect(page.get_by_role("alert")).to_have_text(expected)
    expect(message_box(page)).to_have_value(too_long)
    say(page, "Hi", settings={"Max tokens": 5000})
    expect(page.get_by_role("alert")).to_contain_text("keeps 5,000 for the reply. Lower it")
    complete(page, "Settings", {"Max tokens": ""})
    never_end_replies(page)
    expect(say(page, "Hi")).to_contain_text("Cut off at the model's limit")
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("size", [(320, 480), (640, 300)])
def test_every_setting_can_be_reached_on_a_small_screen(page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    sign_in(page)
    choose_model(page, "smol")
    press(page, "Settings")
    for label in ("System prompt", "Temperature", "Top p", "Max tokens", "Seed"):
        field = page.get_by_label(label)
        field.click()  # This fails if anything covers it.
        expect(field).to_be_in_viewport(ratio=0.99)
    expect(button(page, "Save")).to_be_in_viewport(ratio=0.99)
    press(page, "Save")
    expect(message_box(page)).to_be_focused()
