"""Waits for the server that process PID is starting, and prints its URL: `announce URL PID`."""

import contextlib
import json
import os
import ssl
import sys
import time
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

_POLL_S = 0.3
_LOG_DELAY_S = 1.0  # Ray forwards the replicas' start-up lines a little late


def _status(url: str) -> str | None:
    # This asks our own server, which no proxy should see and whose certificate names some other host.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
    with contextlib.suppress(OSError, ValueError, KeyError):
        try:
            reply = opener.open(f"{url}/ready", timeout=5)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return str(json.load(reply)["status"])
    return None


def announce(url: str, server_pid: int) -> None:
    endings = {
        "ready": f"Rayloom is ready at {url}/v1",
        "failed": f"Rayloom is running at {url}/v1, but no model could be loaded. The cause is above.",
    }
    while os.getppid() == server_pid:
        if ending := endings.get(_status(url) or ""):
            time.sleep(_LOG_DELAY_S)
            print(ending, flush=True)
            return
        time.sleep(_POLL_S)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        announce(sys.argv[1], int(sys.argv[2]))
