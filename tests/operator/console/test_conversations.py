"""What the browser keeps of a chat."""

from playwright.sync_api import expect

from tests.operator.console.steps import (
    PHONE,
    button,
    confirm,
    enter_key,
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
from tests.support.server import eventually

SHORT = {"Max tokens": 3, "Temperature": 0}
WATCH_SAVES = """() => {
  window.saves = 0;
  const { put } = IDBObjectStore.prototype;
  IDBObjectStore.prototype.put = function (record) {
    saves += 1;
    return put.call(this, record);
  };
  window.newsFromThisTab = (count) => new Promise((resolve) => {
    new BroadcastChannel("rayloom.conversations").onmessage = () => --count || resolve();
  });
}"""


def titles(page):
    return page.get_by_role("navigation", name="Chats").locator(".title")


def test_a_reload_keeps_the_conversation_the_settings_and_the_draft(page):
    sign_in(page)
    say(page, "Hello", "scripted", SHORT | {"System prompt": "Be brief."})
    expect(replies(page)).to_contain_text("3 tokens")
    reply = replies(page).inner_text()
    message_box(page).fill("Half a thou")
    page.reload()
    expect(message_box(page)).to_have_value("Half a thou")
    expect(replies(page)).to_have_text(reply, use_inner_text=True)
    with page.expect_request("**/completions") as sent:
        message_box(page).press("Enter")
    body = sent.value.post_data_json
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("scripted", 3, 0)
    assert [each["role"] for each in body["messages"]] == ["system", "user", "assistant", "user"]


def test_new_chat_loses_neither_a_draft_nor_a_reply_that_is_being_written(page):
    never_end_replies(page)
    sign_in(page)
    expect(say(page, "A story", "smol", {"Seed": 7})).to_contain_text("Writing…")
    message_box(page).fill("Its draft")
    press(page, "New chat")
    expect(page.get_by_text("Ask anything")).to_be_visible()
    expect(message_box(page)).to_have_value("")
    expect(message_box(page)).to_be_focused()
    message_box(page).fill("Only a draft")
    press(page, "New chat")
    press(page, "New chat")
    expect(titles(page)).to_have_text(["Only a draft", "A story"])
    press(page, "Settings")
    expect(page.get_by_label("Seed")).to_have_value("7")
    page.keyboard.press("Escape")

    press(page, "A story")
    expect(replies(page)).to_contain_text("Writing…")
    expect(message_box(page)).to_have_value("Its draft")
    page.reload()
    expect(replies(page)).to_contain_text("Interrupted")
    expect(replies(page).locator(".markdown")).not_to_be_empty()


def test_a_chat_is_found_and_deleted_on_a_phone(page):
    page.set_viewport_size(PHONE)
    sign_in(page)
    say(page, "To be deleted", "smol", SHORT)
    wait_for_reply(page)
    press(page, "Chats")
    confirm(page, "Delete To be deleted", "Delete")
    page.reload()
    expect(page.get_by_text("Ask anything")).to_be_visible()
    press(page, "Chats")
    expect(titles(page)).to_have_count(0)


def test_each_key_has_its_own_chats_also_after_it_is_refused_or_rotated(page, server, new_key):
    first, second = new_key(), new_key()
    sign_in(page, first["key"])
    say(page, "A secret", "smol", SHORT)
    wait_for_reply(page)

    message_box(page).fill("A secret draft")
    rotated = server.admin("POST", f"keys/{first['id']}/rotate")["key"]
    page.goto(f"{server.url}/#usage")
    expect(page.get_by_role("alert")).to_contain_text("wrong or has been revoked")
    with page.expect_navigation():
        enter_key(page, second["key"])
    go_to(page, "Chat")
    expect(page.get_by_text("Ask anything")).to_be_visible()
    assert "secret" not in page.locator("main").text_content() + message_box(page).input_value()

    press(page, "Sign out")
    sign_in(page, rotated)
    expect(questions(page)).to_have_text(["A secret"])
    expect(message_box(page)).to_have_value("A secret draft")


def test_two_tabs_add_to_one_conversation(page, open_console, server):
    sign_in(page)
    say(page, "One", "smol", SHORT)
    wait_for_reply(page)
    other = open_console(server.url)
    sign_in(other)
    wait_for_reply(other)
    say(other, "Two")
    wait_for_reply(page, 2)
    say(page, "Three")
    wait_for_reply(other, 3)
    other.reload()
    expect(questions(other)).to_have_text(["One", "Two", "Three"])


def test_a_second_tab_follows_stops_and_deletes_a_reply_and_keeps_its_draft(
    page, open_console, server
):
    never_end_replies(page)
    sign_in(page)
    expect(say(page, "A story", "smol")).to_contain_text("Writing…")
    other = open_console(server.url)
    sign_in(other)
    expect(replies(other)).to_contain_text("Writing…")
    draft = "Typed while the first tab saves"
    message_box(other).press_sequentially(f"{draft}\n", delay=80)
    expect(message_box(other)).to_have_value(draft)
    expect(message_box(page)).to_have_value(draft)
    press(other, "Stop")
    for tab in (page, other):
        expect(replies(tab)).to_contain_text("Stopped")

    message_box(page).press("Enter")
    expect(replies(other).nth(1)).to_contain_text("Writing…")
    confirm(other, "Delete A story", "Delete")
    eventually(lambda: server.load_of("smol") == (0, 0))
    expect(titles(page)).to_have_count(0)
    page.reload()
    expect(page.get_by_text("Ask anything")).to_be_visible()
    expect(titles(page)).to_have_count(0)


def test_a_reply_that_waits_is_running_in_a_second_tab_and_is_not_saved_again(
    page, open_console, server
):
    held = []
    page.route("**/completions", lambda route: held.append(route))
    sign_in(page)
    say(page, "Hello", "scripted", SHORT)
    other = open_console(server.url)
    sign_in(other)
    expect(button(other, "Stop")).to_be_visible()
    page.evaluate(WATCH_SAVES)
    page.evaluate("newsFromThisTab(2)")
    assert page.evaluate("saves") == 0
    expect(button(other, "Stop")).to_be_visible()
    held.pop().continue_()
    expect(replies(other)).to_contain_text("3 tokens")


def test_a_chat_that_fails_in_the_background_says_so(page, refusals):
    refusals.add(400)
    held = []
    page.route("**/completions", lambda route: held.append(route))
    sign_in(page)
    say(page, "word " * 200, "scripted")
    press(page, "New chat")
    expect(page.get_by_text("Ask anything")).to_be_visible()
    expect(page.get_by_role("navigation", name="Chats")).to_contain_text("Being answered")
    held.pop().continue_()
    expect(page.get_by_role("alert")).to_contain_text("other chats has failed. This chat is longer")


def test_a_browser_that_cannot_store_chats_says_so_and_still_chats(page):
    page.add_init_script("IDBObjectStore.prototype.put = () => { throw new DOMException('full') }")
    page.reload()
    sign_in(page)
    say(page, "Hello", "smol", SHORT)
    wait_for_reply(page)
    expect(page.get_by_role("alert")).to_contain_text("cannot store your chats")
    expect(button(page, "Dismiss")).to_have_count(1)
