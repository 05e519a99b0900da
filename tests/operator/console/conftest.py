"""The console, in Chromium.

Every test also fails on a console error, a policy violation or a request to another site.
"""

import itertools
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs

_HANG_MS = 120_000
expect.set_options(timeout=_HANG_MS)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.program("chromium"))


@pytest.fixture
def refusals():
    """The statuses and network errors that Chromium may log. A test adds those that it provokes.

    401 is always allowed, because that is how the page learns that it needs a key.
    """
    return {401}


@pytest.fixture
def open_console(browser, refusals):
    """Opens a server's console in a tab of a browser profile that has no other test's data."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(_HANG_MS)
    context.add_init_script(
        "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
    )
    problems = []

    def open_tab(url):
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
        page.goto(url)
        return page

    yield open_tab
    context.close()
    expected = tuple(_as_logged(refusal) for refusal in refusals)
    assert [problem for problem in problems if not problem.startswith(expected)] == []


def _as_logged(refusal):
    if isinstance(refusal, int):
        return f"Failed to load resource: the server responded with a status of {refusal}"
    return f"Failed to load resource: {refusal}"


@pytest.fixture
def page(open_console, server):
    return open_console(server.url)


_numbers = itertools.count()


@pytest.fixture
def new_key(server):
    """Creates keys, and returns them with their secrets. They are revoked after the test."""
    created = []

    def create(**fields):
        fields.setdefault("name", f"console {next(_numbers)}")
        created.append(server.admin("POST", "keys", **fields))
        return created[-1]

    yield create
    for key in created:
        server.http.delete(f"/admin/keys/{key['id']}")


@pytest.fixture
def names_to_remove(server):
    """A test adds the names of the models that it adds through the page."""
    names = []
    yield names
    for name in names:
        server.http.delete(f"/admin/models/%20{quote(name, safe='')}")
