"""Waits for the server that is starting, and prints its URL."""

import contextlib
import json
import ssl
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, OpenerDirector, ProxyHandler, build_opener

_POLL_S = 0.5
_LOG_DELAY_S = 1.0  # Ray forwards the replicas' start-up lines a little late


def announce(url: str, has_console: bool) -> None:
    # This asks our own server, which no proxy should see and whose certificate names some other host.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
    endings = {
        "ready": f"Rayloom is ready at {url}/v1",
        "failed": f"Rayloom is running at {url}/v1, but no model could be loaded. The cause is above.",
    }
    while (status := _status(opener, url)) not in endings:
        time.sleep(_POLL_S)
    time.sleep(_LOG_DELAY_S)
    print(endings[status] + f"\nThe console is at {url}/" * has_console, flush=True)


def _status(opener: OpenerDirector, url: str) -> str:
    with contextlib.suppress(OSError, HTTPException, ValueError, KeyError):
        try:
            reply = opener.open(f"{url}/ready", timeout=5)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return str(json.load(reply)["status"])
    return "unreachable"
