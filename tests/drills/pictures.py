"""Takes the manual's pictures of the console, on a server with example teams and real traffic.

With a folder as its argument, it also saves every page there, in both themes and at phone width.
"""

import contextlib
import io
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.drills.stage import stage
from tests.operator.console.steps import (
    PHONE,
    dialog,
    go_to,
    press,
    say,
    sign_in,
    submit,
    wait_for_reply,
)
from tests.support import models
from tests.support.adapters import save_adapter
from tests.support.needs import ROOT
from tests.support.wire import COMPLETIONS

IMAGES = ROOT / "docs/images"
SMOL = {"max_replicas": 2, "target_ongoing_requests": 3, "price": {"input": 100, "output": 400}}
SLEEPER = {"name": "smol-next", "source": models.SMOL, "load": "on_demand"}
OPENERS = {
    "Chat": ["Settings"],
    "Models": ["Edit smol", "Edit chat"],
    "Cluster": [],
    "Keys": ["Edit support bot"],
    "Usage": [],
    "Audit": [],
}
_STORY = {"model": "smol", "prompt": "Once upon a time", "max_tokens": 60}


def set_up_company(server):
    """Returns two keys."""
    team = server.admin("POST", "teams", name="Support", budget={"amount": 50, "period": "month"})
    bot = {"team": team["id"], "requests_per_minute": 600}
    notebook = {"budget": {"amount": 9, "period": "day"}, "expires_at": time.time() + 90 * 86400}
    targets = [{"model": "smol", "weight": 9}, {"model": "smol-next"}]
    server.admin("POST", "aliases", name="chat", targets=targets, fallbacks=["smol"])
    save_adapter(models.SMOL, server.log_path.parent / "adapters/lora/legal", seed=1)
    server.admin("POST", "adapters", name="smol-legal", model="smol", source="adapters/lora/legal")
    return [
        server.admin("POST", "keys", name="support bot", **bot)["key"],
        server.admin("POST", "keys", name="notebooks", **notebook)["key"],
    ]


def send_traffic(server, keys, seconds):
    until = time.monotonic() + seconds

    def keep_asking(key):
        client = server.client.with_options(api_key=key)
        while time.monotonic() < until:
            client.completions.create(**_STORY)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(keep_asking, [keys[0]] * 4 + [keys[1]] * 2))


def start_batch(server):
    line = '{"custom_id": "%d", "method": "POST", "url": "/v1/completions", "body": %s}\n'
    body = '{"model": "smol", "prompt": "Hello", "max_tokens": 2}'
    content = io.BytesIO("".join(line % (number, body) for number in range(50)).encode())
    file = server.client.files.create(file=("in.jsonl", content), purpose="batch")
    server.client.batches.create(
        input_file_id=file.id, endpoint=COMPLETIONS, completion_window="24h"
    )


def take(page, path, size):
    page.set_viewport_size(size)
    page.wait_for_timeout(500)
    page.screenshot(path=path)


def take_for_manual(page, name, height):
    take(page, IMAGES / f"{name}.png", {"width": 1180, "height": height})


def take_every_page(page, folder):
    def take_all_ways(name, phone_height):
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            take(page, folder / f"{name}-{theme}.png", {"width": 1280, "height": 900})
            take(page, folder / f"{name}-{theme}-phone.png", PHONE | {"height": phone_height})

    for name, openers in OPENERS.items():
        go_to(page, name)
        take_all_ways(name, phone_height=640 if name == "Chat" else 2200)
        for opener in openers:
            press(page, opener)
            take_all_ways(opener, phone_height=640)
            page.keyboard.press("Escape")


def main():
    expect.set_options(timeout=300_000)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(stage(model=SMOL, others=[SLEEPER]))
        keys = set_up_company(server)
        playwright = stack.enter_context(sync_playwright())
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(server.url)
        sign_in(page, server.key)
        say(page, "What is the capital of France?", "smol", {"Temperature": 0})
        wait_for_reply(page)
        press(page, "New chat")
        say(page, "Write a Python function that reverses a string.")
        wait_for_reply(page)
        take_for_manual(page, "chat", 900)

        go_to(page, "Cluster")
        start_batch(server)
        send_traffic(server, keys, seconds=60)
        take_for_manual(page, "cluster", 1120)
        for name, height in (("Keys", 620), ("Usage", 830)):
            go_to(page, name)
            take_for_manual(page, name.lower(), height)

        go_to(page, "Models")
        submit(page, "Edit smol", {"Context in tokens": 4096})
        press(dialog(page), "Close")
        expect(page.get_by_text("1 of 2 replicas")).to_be_visible()
        take_for_manual(page, "models", 1040)
        if sys.argv[1:]:
            take_every_page(page, Path(sys.argv[1]))
            press(page, "Sign out")
            sign_in(page, keys[0], then="Usage")
            take(page, Path(sys.argv[1]) / "own-usage.png", {"width": 1280, "height": 900})
            take(page, Path(sys.argv[1]) / "own-usage-phone.png", PHONE | {"height": 1600})


if __name__ == "__main__":
    main()
