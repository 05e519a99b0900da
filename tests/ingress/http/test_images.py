"""Fetching a chat's images within the operator's limits."""

import asyncio
import http.server
import threading
import time

import pytest

from deployments.config import ImageConfig
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import IMAGE_MARK, Chat
from deployments.ingress.http.images import mark, with_pictures
from tests.support.pictures import data_url, drawing, file_of

RED = drawing("red")


@pytest.fixture(scope="module")
def site():
    """A web server on loopback that records the paths it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            moves = {
                "/moved": "/red",
                "/loop": "/loop",
                "/away": f"http://localhost:{self.server.server_port}/secret",
            }
            if self.path == "/slow":
                time.sleep(2)
            if self.path in moves:
                self.send_response(302)
            else:
                self.send_response(404 if self.path == "/gone" else 200)
            self.send_header("Location", moves.get(self.path, ""))
            self.end_headers()
            self.wfile.write(b"x" * 2**20 if self.path == "/large" else file_of(RED))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def resolved(*urls, **limits):
    text = f"Look{IMAGE_MARK}" + "".join(mark(url, "part") for url in urls)
    return asyncio.run(
        with_pictures(Chat([{"role": "user", "content": text}]), ImageConfig(**limits))
    )


def test_data_urls_and_listed_hosts(site):
    wrapped = data_url(RED).rstrip("=").replace("A", "A\n", 3)
    chat = resolved(wrapped, f"http://{site.host}/moved", hosts=[site.host])
    assert [picture.data for picture in chat.pictures] == [file_of(RED)] * 2
    assert chat.messages[0]["content"].split(IMAGE_MARK) == ["Look\ufffd", "0", "", "1", ""]


@pytest.mark.parametrize(
    ("url", "limits", "words"),
    [
        ("http://HOST/secret", {"hosts": []}, "images.hosts"),
        ("http://HOST/secret", {"hosts": ["127.0.0.1"]}, "images.hosts"),
        ("http://HOST/away", {}, "does not fetch from 'localhost"),
        ("http://HOST/loop", {}, "redirects"),
        ("http://HOST/gone", {}, "404"),
        ("http://HOST/large", {"max_mb": 0.5}, "0.5 MiB"),
        ("http://HOST/slow", {"fetch_timeout_s": 0.2}, "0.2 seconds"),
        ("file:///image.png", {}, "neither"),
        ("data:image/png;base64,???", {}, "base64"),
        ("data:image/png;base64,AAAA", {}, "not an image"),
        (data_url(RED), {"max_megapixels": 0.001}, "96 by 64"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_refused(site, url, limits, words):
    with pytest.raises(RequestError) as refusal:
        resolved(url.replace("HOST", site.host), **{"hosts": [site.host]} | limits)
    assert (refusal.value.failure.status, refusal.value.failure.param) == (400, "part")
    assert words in refusal.value.failure.message
    assert "/secret" not in site.asked


def test_pixels_count_over_the_whole_request():
    assert len(resolved(data_url(RED), max_megapixels=0.01).pictures) == 1
    with pytest.raises(RequestError, match="a request may have"):
        resolved(*[data_url(RED)] * 2, max_megapixels=0.01)


def with_results(*urls, attached=(), **limits):
    """Resolves a chat in which a user attaches some images, and a tool returns each of `urls`."""
    question = {"role": "user", "content": "".join(mark(url, "part") for url in attached)}
    results = [{"role": "tool", "content": mark(url, "result")} for url in urls]
    return asyncio.run(with_pictures(Chat([*results, question]), ImageConfig(**limits)))


def test_an_image_from_a_tool_that_cannot_be_used_becomes_a_note(site):
    reasons = {
        f"http://{site.host}/gone": "404",
        f"http://{site.host}/large": "0.5 MiB",
        f"http://{site.host}/away": "does not fetch",
        "data:image/png;base64,AAAA": "not an image",
        data_url(drawing("red", (200, 200))): "200 by 200",
    }
    limits = {"hosts": [site.host], "max_mb": 0.5, "max_megapixels": 0.01}
    chat = with_results(data_url(RED), *reasons, **limits)
    assert [picture.data for picture in chat.pictures] == [file_of(RED)]
    for message, reason in zip(chat.messages[1:-1], reasons.values(), strict=True):
        assert message["content"].startswith("[An image was left out")
        assert reason in message["content"]


@pytest.mark.parametrize("limits", [{"max_count": 2}, {"max_megapixels": 0.013}])
def test_the_oldest_images_from_tools_give_way_at_a_limit(limits):
    blue, green = drawing("blue"), drawing("green")
    chat = with_results(data_url(RED), data_url(blue), attached=[data_url(green)], **limits)
    assert [picture.data for picture in chat.pictures] == [file_of(blue), file_of(green)]
    assert "a request may have" in chat.messages[0]["content"]
