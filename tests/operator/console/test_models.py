"""The Models page."""

import re

from playwright.sync_api import expect

from tests.operator.console.steps import (
    HTML,
    button,
    choose_model,
    complete,
    confirm,
    dialog,
    fill,
    go_to,
    press,
    row,
    say,
    sign_in,
    submit,
)
from tests.support import models
from tests.support.adapters import save_adapter
from tests.support.money import SHORT
from tests.support.wire import COMPLETIONS


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def state(page, name):
    return card(page, name).locator(".badge")


def test_a_models_life_from_a_failed_add_to_its_removal(
    page, server, scripted_folder, tmp_path, refusals, names_to_remove
):
    refusals.update((400, 422))
    names_to_remove.extend((HTML, "typo"))
    sign_in(page, then="Models")

    entry = {"Name": "typo", "Source": tmp_path / "absent", "GPUs for each replica": 1.5}
    form = submit(page, "Add model", entry, "Add")
    expect(form.get_by_role("alert")).to_contain_text("“GPUs for each replica”: should be auto")
    expect(form.get_by_label("GPUs for each replica")).to_be_focused()
    fill(form, {"GPUs for each replica": ""})
    press(form, "Add")
    expect(form.get_by_role("status")).to_contain_text("Starting a replica")
    expect(form.get_by_role("alert")).to_contain_text(re.compile("no such folder.*correct", re.S))
    fill(form, {"Name": HTML})
    press(form, "Add")
    expect(form.get_by_role("alert")).to_contain_text(f"{HTML} could not be loaded")
    press(form, "Cancel")
    expect(state(page, HTML)).to_have_text("failed")
    expect(card(page, "typo")).to_have_count(0)

    complete(page, f"Edit {HTML}", {"Source": scripted_folder})
    expect(state(page, HTML)).to_have_text("serving")
    expect(card(page, HTML)).to_contain_text(re.compile("Runner: fused.*cpu"))

    # Only what was changed in the form is sent, so this price stays.
    press(page, f"Edit {HTML}")
    server.admin("PATCH", f"models/{HTML}", price={"input": 1})
    fill(dialog(page), {"Top p": 5})
    press(dialog(page), "Save")
    expect(dialog(page).get_by_label("Top p")).to_have_attribute("aria-invalid", "true")
    fill(dialog(page), {"Top p": "", "Context in tokens": 64, "Temperature": 0})
    press(dialog(page), "Save")
    expect(dialog(page).get_by_role("status")).to_contain_text("Rolling out version")
    press(dialog(page), "Close")
    expect(card(page, HTML).get_by_role("progressbar", name="0 of 1 replicas")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text(f"{HTML} is changed.")
    assert server.models()[HTML]["entry"] == {
        "name": HTML,
        "source": str(scripted_folder),
        "max_context": 64,
        "sampling": {"temperature": 0},
        "price": {"input": 1},
    }

    complete(page, f"Replicas {HTML}", {"Fewest replicas": 2, "Most replicas": 3})
    expect(card(page, HTML)).to_contain_text("Replicas: 2 (2 to 3)")
    complete(page, f"Replicas {HTML}", {"Fewest replicas": 1})

    server.admin("POST", f"models/{HTML}/load", max_replicas=5, max_generation_tokens=2)
    expect(card(page, HTML)).to_contain_text("most replicas 5, longest reply 2")
    button(page, f"Unload {HTML}").dblclick()
    expect(state(page, HTML)).to_have_text("unloaded")
    page.reload()
    press(page, f"Load {HTML}")
    expect(state(page, HTML)).to_have_text("serving")
    expect(card(page, HTML)).to_contain_text("Replicas: 1 (1 to 5)")
    assert server.client.completions.create(**SHORT | {"model": HTML}).usage.completion_tokens == 2
    complete(page, f"Load with settings {HTML}", {"Most replicas": ""}, "Load")
    assert server.models()[HTML]["load_settings"] == {"max_generation_tokens": 2}

    confirm(page, f"Remove {HTML}", "Remove")
    expect(card(page, HTML)).to_have_count(0)
    assert page.locator("main :is(img, script)").count() == 0


def test_a_model_named_by_a_dot_is_managed_like_any_other(page, server, names_to_remove):
    names_to_remove.append(".")
    sign_in(page, then="Models")
    entry = {"Name": ".", "Source": models.folder(models.SMOL), "When to load": "manual"}
    complete(page, "Add model", entry, "Add")
    complete(page, "Edit .", {"Output price": 2})
    assert server.models()["."]["price"]["output"] == 2
    press(page, "Download .")
    expect(page.get_by_role("status")).to_have_text("The files of . are downloaded.")
    complete(page, "Add alias", {"Name": "..", "Target": "."}, "Add")
    confirm(page, "Remove ..", "Remove")
    confirm(page, "Remove .", "Remove")
    assert "." not in server.models()
    latest = server.admin("GET", "audit?limit=2")["data"]
    assert [(each["target"], each["status"]) for each in latest] == [(".", 200), ("..", 200)]


def test_a_broken_on_demand_model_shows_its_failure_while_it_sleeps(page, server, tmp_path):
    with server.added("broken", source=str(tmp_path / "absent"), load="on_demand"):
        assert server.http.post(COMPLETIONS, json=SHORT | {"model": "broken"}).status_code == 503
        sign_in(page, then="Models")
        expect(state(page, "broken")).to_have_text("sleeping")
        expect(card(page, "broken")).to_contain_text(
            re.compile("no such folder.*tries again", re.S)
        )
        expect(button(page, "Retry broken")).to_be_visible()
        go_to(page, "Cluster")
        expect(page.get_by_role("group", name="Health")).to_contain_text("broken has failed")
        go_to(page, "Chat")
        choose_model(page, "broken")
        expect(button(page, "Add image")).to_be_hidden()  # Nothing says that it takes any.


def test_an_adapter_is_added_chatted_with_and_removed(page, scripted_folder, tmp_path, refusals):
    refusals.add(422)
    sign_in(page, then="Models")
    expect(card(page, "scripted")).to_be_visible()
    adapter = {"Name": "tuned", "Model": "scripted", "Source": tmp_path / "adapter"}
    form = submit(page, "Add adapter", adapter, "Add")
    expect(form.get_by_role("alert")).to_contain_text("tuned")
    save_adapter(scripted_folder, tmp_path / "adapter", seed=1)
    press(form, "Add")
    expect(form).to_have_count(0)
    expect(row(page, "tuned")).to_contain_text(re.compile("scripted.*readyIn memory on 1 replica"))
    go_to(page, "Chat")
    expect(say(page, "Hi", "tuned", {"Max tokens": 1})).to_contain_text("tuned · 1 token")
    go_to(page, "Models")
    confirm(page, "Remove tuned", "Remove")
    expect(row(page, "tuned")).to_have_count(0)


def test_an_alias_shows_and_shifts_its_traffic(page, server, refusals):
    refusals.update((400, 404))
    sign_in(page, then="Models")
    expect(card(page, "scripted")).to_be_visible()
    complete(page, "Add alias", {"Name": "canary", "Target": "smol", "Weight": 3}, "Add")
    press(page, "Edit canary")
    press(dialog(page), "Add target")
    expect(dialog(page).locator(".share")).to_have_text(["75%", "25%"])
    fill(dialog(page), {"Fallbacks": "nope"})
    press(dialog(page), "Save")
    expect(dialog(page).get_by_role("alert")).to_contain_text("“Fallbacks”: there is no model")
    fill(dialog(page), {"Fallbacks": " smol \n\n"})
    press(dialog(page), "Save")
    expect(row(page, "canary").get_by_role("cell").nth(1)).to_have_text("smol 75%scripted 25%")

    form = submit(page, "Add alias", {"Name": "canary"}, "Add")
    expect(form.get_by_role("alert")).to_contain_text("already an alias canary. Choose another")
    press(form, "Cancel")
    press(page, "Unload scripted")
    expect(dialog(page)).to_contain_text("edit them first: canary")
    press(page, "Cancel")

    press(page, "Edit canary")
    server.admin(
        "POST", "aliases", name="canary", targets=[{"model": "smol"}], fallbacks=["scripted"]
    )
    fill(dialog(page), {"Weight": 0})
    press(dialog(page), "Save")
    expect(dialog(page)).to_have_count(0)
    (listed,) = server.admin("GET", "aliases")["data"]
    assert listed["fallbacks"] == ["scripted"]
    assert server.client.completions.create(**SHORT | {"model": "canary"}).model == "scripted"
    confirm(page, "Remove canary", "Remove")
    expect(row(page, "canary")).to_have_count(0)


def test_the_prefix_cache_is_emptied(page, server):
    def cached_tokens():
        reply = server.client.completions.create(model="scripted", prompt="cache " * 40 + "start")
        return reply.usage.prompt_tokens_details.cached_tokens

    cached_tokens()
    assert cached_tokens() > 0
    sign_in(page, then="Models")
    press(page, "Empty cache scripted")
    expect(page.get_by_role("status")).to_have_text("The prefix cache of scripted is empty.")
    assert cached_tokens() == 0
