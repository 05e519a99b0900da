"""The JDK's HttpClient with its defaults, which offers an upgrade to HTTP/2 in every request."""

import json
import subprocess
from pathlib import Path

from tests.support import needs
from tests.support.wire import CHAT, frames, user

# These make the JVM start with about half the CPU time.
_SHORT_RUN = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def assert_chats_and_streams(server, model):
    """The chat has a Content-Length. The stream's request is chunked, on the same connection."""
    needs.program("javac")
    chat = {"model": model, "messages": user("Hello"), "max_tokens": 3, "temperature": 0}
    command = [needs.program("java"), *_SHORT_RUN, Path(__file__).with_name("Post.java")]
    command += [server.url + CHAT, server.key or "unused"]
    command += [json.dumps(chat), json.dumps(chat | {"stream": True})]
    whole, stream, _ = subprocess.check_output(command, encoding="utf-8").split("\0")

    assert "choices" in json.loads(whole), whole
    text = json.loads(whole)["choices"][0]["message"]["content"]
    deltas = [chunk["choices"][0]["delta"] for chunk in frames(stream)]
    assert "".join(delta.get("content") or "" for delta in deltas) == text
