"""Waits for the server that is starting, and prints its URL."""

import json
import ssl
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, OpenerDirector, ProxyHandler, build_opener

_POLL_INTERVAL_S = 0.5
# Ray forwards the replicas' log lines a little late, and the URL should be printed after them.
_LOG_DELAY_S = 1.0


def announce(url: str, has_console: bool) -> None:
    """Blocks until the server at `url` is ready or has failed to load, then says which."""
    status = _wait_for_start(url)
    time.sleep(_LOG_DELAY_S)
    if status == "ready":
        message = f"Rayloom is ready at {url}/v1"
    else:
        message = (
            f"Rayloom is running at {url}/v1, but no model could be loaded. The cause is above."
        )
    if has_console:
        message += f"\nThe console is at {url}/"
    print(message, flush=True)


def _wait_for_start(url: str) -> str:
    """Polls the readiness route until its status is "ready" or "failed", and returns that."""
    opener = _local_opener()
    while True:
        status = _read_status(opener, url)
        if status in ("ready", "failed"):
            return status
        time.sleep(_POLL_INTERVAL_S)


def _local_opener() -> OpenerDirector:
    """Returns an HTTP client for the server on this machine.

    The client uses no HTTP proxy, and does not check the server's certificate, which is made out
    to the public host name and not to a local address.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return build_opener(ProxyHandler({}), HTTPSHandler(context=context))


def _read_status(opener: OpenerDirector, url: str) -> str:
    try:
        try:
            reply = opener.open(f"{url}/ready", timeout=5)
        except HTTPError as error_reply:
            # A server that is not ready answers 503, with its status in the body all the same.
            reply = error_reply
        with reply:
            return str(json.load(reply)["status"])
    except (OSError, HTTPException, ValueError, KeyError):
        return "unreachable"
