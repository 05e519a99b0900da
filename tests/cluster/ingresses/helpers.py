"""Sends requests until both ingresses have served them, and reads what they cost."""

import re

from tests.support.server import eventually, within
from tests.support.traffic import SHORT, at_once
from tests.support.wire import COMPLETIONS


def ingresses_that_served(server, key_id, route=""):
    logged = rf'ingress pid=(\d+).*"route":"{route}.*"key_id":"{key_id}'
    return set(re.findall(logged, server.log))


def until_both_serve(server, key_id, route, send):
    """Calls `send` until both ingresses have logged the key on the route. Returns all results."""
    results = []

    def both_have_served():
        results.extend(send())
        return within(2, lambda: len(ingresses_that_served(server, key_id, route)) == 2)

    eventually(both_have_served, seconds=150)
    return results


def statuses(server, headers, count):
    replies = at_once(count, lambda: server.http.post(COMPLETIONS, json=SHORT, headers=headers))
    return [reply.status_code for reply in replies]


def billed(server, key_id):
    reply = server.http.get(f"/admin/usage?key_id={key_id}")
    if reply.status_code != 200:
        return None
    return sum(row["total_tokens"] for row in reply.json()["data"])
